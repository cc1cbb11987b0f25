#include "hopcast/validate/calibration/calibrate.hpp"

#include <filesystem>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/probe.hpp"
#include "hopcast/tools/render/answers/calibration.hpp"
#include "hopcast/tools/render/answers/checkup.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/validate/calibration/measured_machines.hpp"
#include "hopcast/validate/calibration/observations.hpp"
#include "hopcast/validate/calibration/serving_fit.hpp"

namespace hopcast::tools {
namespace {

using validate::Observation;

validate::MachineFiles read_logs(Request& request) {
  const input::Object& flags = request.flags;
  validate::MachineFiles files = {.edit = [&](const input::Object& file) { return with_cluster_sets(file, request); }};
  if (flags.has("cluster")) files.given = cluster_file(request);
  if (!flags.has("cluster")) files.gpu = flags.text("gpu", "");
  validate::LogHints hints = {.gpus = files.given ? topology::read_cluster(*files.given).gpu_count() : 0};
  hints.op = validate::op_in(flags);
  for (const std::string& given : request.files) {
    std::error_code ignored;
    for (const std::string& path :
         std::filesystem::is_directory(given, ignored) ? validate::files_beneath(given) : std::vector{given}) {
      for (validate::Recording& recording : validate::read_recordings(path, hints, request.warnings))
        files.recordings.emplace_back(path, std::move(recording));
    }
  }
  return files;
}

void add_machines(Answer& answer, const validate::MeasuredMachines& machines, bool is_given) {
  for (const validate::Log& log : machines.logs) {
    const std::string line =
        paragraph(fmt::format("{} is {} {}.", input::printable(std::filesystem::path(log.source).filename().string()),
                              is_given ? "of" : "taken to be of", describe(log.cluster)),
                  "  ");
    if (answer.text.find(line) != std::string::npos) continue;
    answer.text += line;
    answer.json["clusters"].push_back(Json::parse(log.cluster.spec().file.dump()));
  }
  for (const std::string& note : machines.examined.notes) answer.text += paragraph(note, "  ");
}

// Constants describe a kind of link, and a profile does not say which links a machine has.
void warn_of_other_build(Request& request, const validate::Diagnosis& diagnosis) {
  if (!diagnosis.takes_other_build) return;
  const validate::Build& build = diagnosis.questions[0].build;
  request.warnings.push_back(fmt::format(
      "the times fit {}, not the GPU's usual machine, and are fitted as that. If it is what you bought, use the "
      "profile with {}; if not, run `hopcast doctor` with --cluster",
      build.what, flags_of(build)));
}

// Notes in the profile what kind of step was measured.
Observation steps_of(Request& request, cost_models::Profile& profile) {
  const std::vector<std::vector<double>> rows = request.flags.rows("step_time", {1e-6, 1e6});
  if (rows[0].empty()) request.flags.fail("step_time", "expected seconds, such as 27.1,27.4");
  std::vector<validate::Point> points;
  for (const double seconds : rows[0]) points.push_back({.measured = seconds, .noise = 0.01, .weight = 4});
  const planner::Scenario scenario = load_scenario(request);
  warn_of_idle_keys(request, job_key_effects(scenario, scenario.job));
  profile.add_measured_step(kind_of_step(scenario, scenario.job));
  return validate::step_observation(scenario, profile, points);
}

void warn_of_poor_fits(Request& request, const validate::Calibration& calibration,
                       const std::vector<Observation>& observations, std::string_view inputs) {
  constexpr double kUnexplained = 0.25;
  for (std::size_t index = 0; index < observations.size(); ++index) {
    const double error = calibration.errors[index].after;
    if (error <= kUnexplained) continue;
    request.warnings.push_back(
        fmt::format("{}: '{}' is still {} off, so the machine is faulty or not as described; see {}",
                    input::printable(observations[index].source), observations[index].id, percent(error), inputs));
  }
}

void add_fitted_profile(Answer& answer, const Request& request, const cost_models::Profile& profile,
                        const validate::Timings& timings = {}) {
  const std::string output = answer.verdict ? request.flags.text("output", "") : "";
  answer.json["profile"] = to_json(profile, cost_models::Basis::calibrated);
  if (!timings.empty()) answer.json["profile"]["measurements"] = validate::to_json(timings);
  answer.json["saved"] = !output.empty();
  if (!output.empty())
    input::replace_file(output, answer.json["profile"].dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  if (!answer.verdict) {
    answer.text +=
        "\n" + paragraph(
                   "Nothing was saved, since the constants would take in the fault. Run `hopcast doctor` on "
                   "these files, and mend the machine or its description. --force saves the profile all the same.");
  } else {
    answer.text += output.empty() ? "\nNothing was saved; --output FILE writes the profile.\n"
                                  : fmt::format("\nTo use it, give any command --profile {}\n", shell_word(output));
  }
  answer.text.erase(0, answer.text.find_first_not_of('\n'));
}

// Also warns of what the results and the flags disagree on.
std::vector<validate::ServingResult> benchmark_results(Request& request, const serving::Deployment& deployment) {
  const input::Object added = load_file(request);
  for (const std::string_view key : {"input_tokens", "output_tokens", "requests", "concurrency", "requests_per_s",
                                     "max_requests_per_s", "request_trace"}) {
    if (added.has(key))
      request.warnings.push_back(added.where(key) + " has no effect, since each result gives its own");
  }
  std::vector<validate::ServingResult> results;
  for (const std::string& path : request.files)
    std::ranges::move(validate::read_serving_results(path, added, request.warnings), std::back_inserter(results));
  if (results.empty()) throw input::Error("calibrate", "nothing is left to fit: " + request.warnings.back());
  constexpr double kNotableShare = 0.05;
  for (const validate::ServingResult& result : results) {
    if (std::abs(result.acceptance.value_or(deployment.acceptance) - deployment.acceptance) <= kNotableShare) continue;
    request.warnings.push_back(
        fmt::format("{}: {} of the drafts were accepted, and the deployment's acceptance is {:g}",
                    input::printable(result.source), percent(*result.acceptance), deployment.acceptance));
  }
  return results;
}

// Each run's figures, as measured and as simulated before and after the fit.
void add_served_figures(Answer& answer, const std::vector<validate::ServingResult>& results,
                        const std::vector<Observation>& runs, const cost_models::Profile& start,
                        const cost_models::Profile& fitted) {
  std::vector<Row> rows = {{"Run", "", "measured", "before", "after"}};
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const std::vector<double> before = runs[run].predict(start);
    const std::vector<double> after = runs[run].predict(fitted);
    Json& series = answer.json["series"][run];
    add_points(series, runs[run], before, after, 1000);
    std::size_t point = 0;
    const auto add = [&](const char* key, const char* name) {
      const auto shown = [&](double ms) { return fmt::format("{:.1f}", point == 0 ? 1000 / ms : ms); };
      series["figures"].push_back(key);
      rows.push_back({point == 0 ? runs[run].id : "", name, shown(runs[run].points[point].measured),
                      shown(before[point]), shown(after[point])});
      ++point;
    };
    add("output_token", "tokens/s");
    if (results[run].tpot_ms) add("tpot", "TPOT, ms");
    if (results[run].ttft_ms) add("ttft", "TTFT, ms");
  }
  answer.text += "\n" + table("<<>>>", rows);
}

Answer calibrate_on_benchmarks(Request& request) {
  for (const std::string_view name : {"cluster", "model", "deployment"}) {
    if (!request.flags.has(name))
      request.flags.fail(name, "this is required, since a serving benchmark's results do not give it");
  }
  if (request.files.empty())
    throw input::Error("calibrate", "--deployment needs the files of `vllm bench serve --save-result`");
  input::Names training_flags = {"op", "force", "step_time", "measurements", "probe", "job"};
  for (const traces::Key& key : traces::job_keys()) training_flags.push_back(key.name);
  for (const std::string_view name : training_flags) {
    if (request.flags.has(name)) request.flags.fail(name, "this does not go with --deployment");
  }
  const cost_models::Profile start = load_profile(request);
  const serving::Scenario scenario = {load_serving_cluster(request), load_served_model(request),
                                      serving::read_deployment(deployment_file(request))};
  const std::vector<validate::ServingResult> results = benchmark_results(request, scenario.deployment);
  // Placing the deployment refuses one that cannot run, before anything is fitted.
  serving::Longest longest;
  for (const validate::ServingResult& result : results) {
    const serving::Longest own = longest_of(draw_requests(result.load));
    longest = {std::max(longest.prompt, own.prompt), std::max(longest.request, own.request)};
  }
  const cost_models::Platform platform(scenario.cluster, start);
  const serving::Service service(platform, scenario.model, scenario.deployment, longest);
  std::ranges::copy(service.warnings(), std::back_inserter(request.warnings));

  std::vector<Observation> runs;
  runs.reserve(results.size());
  for (const validate::ServingResult& result : results) runs.push_back(serving_observation(scenario, result));
  const validate::Calibration calibration = calibrate_serving(start, runs);
  Answer answer;
  add_constants(answer, calibration);
  add_errors(answer, calibration, runs, false);
  add_served_figures(answer, results, runs, start, calibration.profile);
  warn_of_poor_fits(request, calibration, runs, "--cluster, --deployment and --load");
  add_fitted_profile(answer, request, calibration.profile);
  return answer;
}

Answer run_calibrate(Request& request) {
  const input::Object& flags = request.flags;
  if (flags.has("deployment") || flags.has("load")) return calibrate_on_benchmarks(request);
  cost_models::Profile start = load_profile(request);
  if (!flags.has("step_time")) warn_of_unused_job(request, "without --step-time");
  if (request.files.empty()) warn_of_idle_flags(request, {"op"}, "without a log of nccl-tests");
  if (!request.files.empty() || flags.has("step_time")) {
    warn_of_idle_flags(request, {"measurements", "probe"}, "when files or --step-time are given: nothing is measured");
  } else {
    request.files = {flags.text("measurements", "hopcast-probe.json")};
    if (std::error_code ignored; std::filesystem::exists(request.files[0], ignored)) {
      throw input::Error(request.files[0],
                         "it is already there; give it as a file to fit, or measure again with --measurements OTHER");
    }
    run_probe(flags, {}, request.files[0]);
  }
  Answer answer;
  const validate::MeasuredMachines machines = measured_machines(read_logs(request), start, request.warnings);
  add_machines(answer, machines, flags.has("cluster"));
  warn_of_other_build(request, machines.checkup.diagnosis);
  answer.json["healthy"] = machines.checkup.is_healthy;
  if (!machines.checkup.is_healthy) {
    request.warnings.push_back("doctor fails these measurements. " +
                               checkup_summary(machines.examined, machines.checkup));
    answer.verdict = !flags.has("output") || flags.flag("force", false);
  }
  std::vector<Observation> observations;
  validate::Timings timings;
  for (const validate::Log& log : machines.logs) {
    std::ranges::move(observations_of(log.recording, log.cluster, start, log.source, request.warnings),
                      std::back_inserter(observations));
    add_timings(timings, log.recording);
  }
  if (flags.has("step_time")) observations.push_back(steps_of(request, start));
  if (observations.empty()) {
    throw input::Error("calibrate", machines.logs.empty() ? "the files have no measurement that can be fitted"
                                                          : "nothing is left to fit: " + request.warnings.back());
  }

  const validate::Calibration calibration = validate::calibrate(start, observations);
  add_constants(answer, calibration);
  add_errors(answer, calibration, observations, machines.logs.size() > 1);
  warn_of_poor_fits(request, calibration, observations, "--cluster");
  for (std::size_t index = 0; index < observations.size(); ++index) {
    const bool is_in_seconds = flags.has("step_time") && index + 1 == observations.size();
    const Observation& series = observations[index];
    add_points(answer.json["series"][index], series, series.predict(start), series.predict(calibration.profile),
               is_in_seconds ? 1e6 : 1);
  }
  add_fitted_profile(answer, request, calibration.profile, timings);
  return answer;
}

}  // namespace

Command calibrate_command() {
  return {.name = "calibrate",
          .summary = "Fit the constants to this machine, to benchmark logs, or to a job's measured step time",
          .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8k --global-batch 256 --tp 8 --pp 2 "
                       "--step-time 31.2,31.4",
                       "all_reduce.log nvbandwidth.txt --cluster dgx-h100:2 --output site.json", "--output site.json",
                       "bench.json --cluster dgx-h100 --model llama-3.1-70b --deployment tp8.json"},
          .flags = {output_flag("output", "Write the profile here, for --profile"),
                    {"force", "", "Write it even from measurements that `hopcast doctor` fails"},
                    {"op", "NAME", "The collective of an nccl-tests log that does not show it"},
                    {"step_time", "LIST", "Measured seconds of a step of --model and the job"},
                    {"measurements", "FILE", "With no files: where the probe writes (hopcast-probe.json)"},
                    kProbeFlag,
                    kDeploymentFlag,
                    kLoadFlag},
          .files =
              "Logs of hopcast-probe, nccl-tests, nvbandwidth or p2pBandwidthLatencyTest, "
              "or with --deployment the results of vllm bench serve; "
              "with none, it runs the probe",
          .takes_job = true,
          .run = run_calibrate};
}

}  // namespace hopcast::tools
