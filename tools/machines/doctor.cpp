#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "hopcast/planner/predict.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/machines/doctor_input.hpp"
#include "hopcast/validate/doctor/diagnosis.hpp"

namespace hopcast::tools {
namespace {

using validate::Symptom;

// "64 MiB, gpu0 to gpu3"
std::string point_name(const validate::Measurement& measurement) {
  const auto* copy = std::get_if<validate::TimedCopy>(&measurement.what);
  if (copy == nullptr) return to_string(std::get<validate::TimedCollective>(measurement.what).size);
  const auto end = [](cost_models::CopyEnd gpu) { return gpu ? fmt::format("gpu{}", *gpu) : "host"; };
  return fmt::format("{}, {} to {}", to_string(copy->request.size), end(copy->request.from), end(copy->request.to));
}

void add_symptoms(Answer& answer, const DoctorInput& doctor_input, const validate::Diagnosis& diagnosis) {
  constexpr std::size_t kMostRows = 24;
  const bool has_cause = !diagnosis.causes.empty();
  std::vector<Row> rows = {
      {"Slowest of each series", "at", "measured", "expected", "ratio", has_cause ? "with 1." : ""}};
  std::string shown;
  int left_out = 0;
  for (const Symptom& symptom : diagnosis.symptoms) {
    const std::string& source = doctor_input.logs[symptom.log].source;
    const double ratio = symptom.measured.time / symptom.expected;
    answer.json["series"].push_back({{"source", source},
                                     {"name", symptom.measured.series},
                                     {"at", point_name(symptom.measured)},
                                     {"measured_us", symptom.measured.time.microseconds()},
                                     {"expected_us", symptom.expected.microseconds()},
                                     {"slow", symptom.is_slow},
                                     {"unexplained", symptom.is_unexplained}});
    const bool is_notable = symptom.is_slow || symptom.with_fault > symptom.expected * 1.02;
    if (diagnosis.symptoms.size() > kMostRows && (!is_notable || rows.size() > 2 * kMostRows)) {
      ++left_out;
      continue;
    }
    if (doctor_input.logs.size() > 1 && std::exchange(shown, source) != source)
      rows.push_back({input::printable(std::filesystem::path(source).filename().string().substr(0, 34))});
    rows.push_back(
        {(doctor_input.logs.size() > 1 ? "  " : "") + input::printable(symptom.measured.series.substr(0, 32)),
         point_name(symptom.measured), to_string(symptom.measured.time), to_string(symptom.expected),
         fmt::format("{:.2f}{}", ratio, symptom.is_slow ? "!" : " "), has_cause ? to_string(symptom.with_fault) : ""});
  }
  if (rows.size() > 1) answer.text += "\n" + table("<<>>>>", rows);
  if (left_out > 0) answer.text += fmt::format("{} more series are in --json.\n", left_out);
}

// Prices faults by the job, if there is one.
class StepCosts {
 public:
  StepCosts(Request& request, const DoctorInput& doctor_input) {
    if (!request.flags.has("model")) {
      if (request.flags.has("job")) request.flags.fail("job", "this needs --model");
      warn_of_unused_job(request, "without --model");
      return;
    }
    scenario_ = load_scenario(request, *doctor_input.sound);
    sound_ = step_on(*doctor_input.sound);
    warn_of_idle_keys(request, job_key_effects(*scenario_, scenario_->job));
    found_ = doctor_input.findings.empty() ? sound_ : step_on(*doctor_input.found);
  }

  void add_shown(Answer& answer, const DoctorInput& doctor_input) const {
    if (!scenario_) return;
    answer.json["step_time_s"] = sound_.seconds();
    answer.json["shown_step_cost_s"] = (found_ - sound_).seconds();
    answer.text += "\n" + paragraph(doctor_input.findings.empty()
                                        ? fmt::format("Without a fault, a step of the job takes {}.", to_string(sound_))
                                        : "With what the files show, a step takes " + comparison(found_, sound_));
  }

  // Of a fault on top of those that the files show.
  std::string add(Json& entry, const topology::Cluster& found, const validate::Fault& fault) const {
    if (!scenario_ || std::max(fault.gpu, fault.peer).value_or(0) >= found.type({}).gpu_count()) return "";
    const sim::Duration step = step_on(with_fault(found, fault));
    entry["step_cost_s"] = (step - found_).seconds();
    const bool is_bound = fault.cause == validate::Cause::slow_pair;
    return paragraph(fmt::format("   Cost: a step takes {}{}", is_bound ? "at most " : "", comparison(step, found_)),
                     "   ");
  }

 private:
  sim::Duration step_on(const topology::Cluster& cluster) const {
    // Made anew, since what the job can overlap depends on P2P.
    const planner::Scenario scenario =
        planner::make_scenario(cluster, scenario_->profile, scenario_->model, scenario_->job_file);
    return predict(scenario, {scenario.cluster, scenario.profile}, scenario.job, planner::Fidelity::folded, false)
        .step.time;
  }

  static std::string comparison(sim::Duration step, sim::Duration before) {
    return fmt::format("{} instead of {} ({:+.1f}%).", to_string(step), to_string(before), 100 * (step / before - 1));
  }

  std::optional<planner::Scenario> scenario_;
  sim::Duration sound_;
  sim::Duration found_;
};

Json cause_json(validate::Cause cause, const std::string& what) {
  return {
      {"cause", name_of(cause)}, {"what", what}, {"check", remedy_for(cause).check}, {"fix", remedy_for(cause).fix}};
}

void add_findings(Answer& answer, const std::vector<validate::Finding>& findings) {
  if (!findings.empty()) answer.text += "\nThe files show\n";
  for (std::size_t index = 0; index < findings.size(); ++index) {
    const auto& [cause, what] = findings[index];
    answer.json["findings"].push_back(cause_json(cause, what));
    answer.text += paragraph(fmt::format("-  {}.", what), "   ");
    if (index + 1 == findings.size() || findings[index + 1].cause != cause)
      answer.text += paragraph(fmt::format("   Fix: {}", remedy_for(cause).fix), "   ");
  }
}

void add_causes(Answer& answer, const DoctorInput& doctor_input, const validate::Diagnosis& diagnosis,
                const StepCosts& costs) {
  const std::size_t count = diagnosis.causes.size();
  if (count > 0)
    answer.text += count == 1 ? "\nThe likely cause\n" : "\nThese causes all fit; their checks tell them apart\n";
  for (std::size_t index = 0; index < count; ++index) {
    const auto& [fault, probability] = diagnosis.causes[index];
    Json entry = cause_json(fault.cause, describe(fault));
    entry["probability"] = probability;
    answer.text += paragraph(fmt::format("{}. {}{}.", index + 1, describe(fault),
                                         count > 1 ? fmt::format(" ({:.0f}% likely)", 100 * probability) : ""),
                             "   ");
    answer.text += costs.add(entry, *doctor_input.found, fault);
    answer.text += paragraph(fmt::format("   Check: {}", remedy_for(fault.cause).check), "   ") +
                   paragraph(fmt::format("   Fix: {}", remedy_for(fault.cause).fix), "   ");
    answer.json["causes"].push_back(entry);
  }
  if (const std::optional<validate::Tiebreak>& tiebreak = diagnosis.tiebreak) {
    answer.json["tiebreak"] = {
        {"benchmark", tiebreak->benchmark},
        {"gb_s", {tiebreak->rates[0].gigabytes_per_second(), tiebreak->rates[1].gigabytes_per_second()}}};
    answer.text +=
        "\n" + paragraph(fmt::format("Or measure {}: 1 would give {}, and 2 would give {}.", tiebreak->benchmark,
                                     to_string(tiebreak->rates[0]), to_string(tiebreak->rates[1])));
  }
  if (const auto left = std::ranges::count_if(diagnosis.symptoms, &Symptom::is_unexplained); left > 0) {
    answer.text +=
        "\n" + paragraph(fmt::format("No single fault explains {} of the slow series. There may be several, or the "
                                     "machine may not be as described; its topology files would show that.",
                                     left));
  }
}

// Of the logs that are cut short, the one that reaches the smallest size. Null if all are whole.
const validate::Recording* soonest_cut(const std::vector<validate::Log>& logs) {
  const auto reach = [](const validate::Recording& recording) {
    return recording.last_size ? recording.last_size->count() : sim::kUnlimited;
  };
  const validate::Recording* soonest = nullptr;
  for (const validate::Log& log : logs) {
    if (!log.recording.early_end.empty() && (soonest == nullptr || reach(log.recording) < reach(*soonest)))
      soonest = &log.recording;
  }
  return soonest;
}

std::string verdict_text(bool is_healthy, bool is_guessed, const std::vector<validate::Log>& logs) {
  if (!is_healthy) return is_guessed ? "UNHEALTHY, if that is the machine" : "UNHEALTHY";
  if (logs.empty()) return "healthy, as far as these files show; benchmark logs would show more";
  const validate::Recording* const cut = soonest_cut(logs);
  if (cut == nullptr) return "healthy, within what the model can tell";
  if (!cut->last_size) return "healthy only in what was measured, as a log stops early";
  return fmt::format("healthy only up to {}, where a log stops early", to_string(*cut->last_size));
}

Answer run_doctor(Request& request) {
  const DoctorInput doctor_input = read_doctor_input(request);
  if (doctor_input.sound) {
    // The machine's own files are there to be checked, whatever they hold.
    planner::KeyEffects effects =
        planner::cluster_key_effects(*doctor_input.sound, {.runs_steps = true, .picks_algorithms = true});
    std::erase_if(effects, [](const planner::KeyEffect& effect) { return !effect.where.starts_with("--set"); });
    warn_of_idle_keys(request, effects);
  }
  const validate::Diagnosis diagnosis =
      doctor_input.logs.empty() ? validate::Diagnosis() : diagnose(doctor_input.logs, load_profile(request));
  const StepCosts costs(request, doctor_input);
  Answer answer = {.verdict = doctor_input.findings.empty() && diagnosis.is_healthy};
  answer.json = {
      {"ok", answer.verdict}, {"findings", Json::array()}, {"causes", Json::array()}, {"series", Json::array()}};
  if (doctor_input.sound) answer.text = cluster_line(*doctor_input.sound);
  const bool is_guessed = !doctor_input.has_topology && !request.flags.has("cluster");
  if (is_guessed)
    answer.text += "         This is the GPU's usual machine; give topology files or --cluster if yours differs.\n";
  answer.text += fmt::format("Verdict  {}\n", verdict_text(answer.verdict, is_guessed, doctor_input.logs));
  answer.json["unchecked"] = doctor_input.unchecked;
  if (const validate::Recording* const cut = soonest_cut(doctor_input.logs)) {
    answer.json["unchecked"].push_back((cut->last_size ? "sizes over " + to_string(*cut->last_size) : "the rest") +
                                       " (a log stops early)");
  }
  if (doctor_input.logs.empty() && !doctor_input.unchecked.empty())
    answer.text +=
        paragraph("         These files do not show " + listed(doctor_input.unchecked, "or") + ".", "         ");
  add_findings(answer, doctor_input.findings);
  costs.add_shown(answer, doctor_input);
  add_symptoms(answer, doctor_input, diagnosis);
  add_causes(answer, doctor_input, diagnosis, costs);
  return answer;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Find what is wrong with a machine from its topology files and benchmark logs",
          .examples = {"examples/topo.txt --gpu a100-pcie-80gb", "examples/topo.txt examples/all_reduce.log",
                       "examples/topo.txt examples/all_reduce.log --model llama-2-7b --job examples/qlora.json"},
          .flags = {{"op", "NAME", "The collective of an nccl-tests log that does not show it"},
                    {"nodes", "N", "How many such nodes the job runs on"}},
          .files =
              "What `topology` reads, and logs of nccl-tests, nvbandwidth,\np2pBandwidthLatencyTest or "
              "hopcast-probe. With none, it reads this machine",
          .takes_job = true,
          .run = run_doctor};
}

}  // namespace hopcast::tools
