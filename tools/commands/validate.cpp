#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/replacement.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/probe.hpp"
#include "hopcast/tools/render/answers/verdict.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/layer.hpp"
#include "hopcast/tools/render/strategy.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/import/products.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/validate/logs/nccl_env.hpp"
#include "hopcast/validate/runs/verdict.hpp"

namespace hopcast::tools {
namespace {

using validate::ValidationRun;

// Removes itself.
struct ScratchFile {
  explicit ScratchFile(std::string_view name)
      : path(std::filesystem::temp_directory_path() / fmt::format("hopcast-{}-{}.json", getpid(), name)) {}
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile() { std::remove(path.c_str()); }
  std::string path;
};

// A plan, which can be played once the number of GPUs is known.
struct Plan {
  topology::Cluster cluster;
  int gpus = 0;
  std::function<ValidationRun(int)> validation_on;
};

Plan plan_of(const planner::Scenario& scenario) {
  check_job(scenario, scenario.job);
  return {scenario.cluster, scenario.cluster.gpu_count(), [scenario](int gpus) {
            ValidationRun validation = validate::step_validation(scenario, gpus);
            validation.name = strategy_name(scenario.job, scenario.cluster.gpu_count());
            return validation;
          }};
}

Plan plan_in(const input::Object& answer, Request& request) {
  if (!answer.has_object("inputs"))
    throw input::Error(
        answer.source(),
        "expected the --json of plan, simulate, moe or tune; a job file goes with --job, --cluster and --model");
  const input::Object inputs = answer.object("inputs");
  const topology::Cluster cluster = topology::read_cluster(inputs.object("cluster"));
  const cost_models::Profile profile = load_profile(request);
  if (answer.has("job"))
    return plan_of(
        planner::make_scenario(cluster, profile, traces::read_model(inputs.object("model")), answer.object("job")));
  const input::Object keys =
      (answer.has("best") ? answer.object("best") : answer).object("setting").over(inputs.object("layer"));
  std::vector<std::string> ignored;
  const planner::LayerSetup setup = planner::read_layer_setup(keys, inputs.object("model"), cluster, ignored);
  return {cluster, setup.ep, [=](int gpus) {
            ValidationRun validation = validate::layer_validation(setup, cluster, profile, gpus);
            validation.name = setting_name(setup.setting);
            return validation;
          }};
}

std::vector<Plan> read_plans(Request& request) {
  if (request.files.empty() && !request.flags.has("model"))
    throw input::Error("validate", "give the --json of plan, simulate, moe or tune, or --cluster, --model and a job");
  if (request.files.empty()) {
    const planner::Scenario scenario = load_scenario(request);
    const Plan plan = plan_of(scenario);
    warn_of_idle_keys(request, job_key_effects(scenario, scenario.job));
    warn_of_idle_flags(request, {"top"}, "without a file of plans");
    return {plan};
  }
  constexpr std::string_view kWhy = "on a saved answer, which has its own cluster, model and job";
  warn_of_unused_job(request, kWhy);
  warn_of_idle_flags(request, {"cluster", "gpu"}, kWhy);
  std::vector<Plan> plans;
  for (const std::string& path : request.files) {
    const input::Object file = input::Object::load(path);
    std::vector<input::Object> answers = file.has("plans") ? file.objects("plans") : std::vector{file};
    if (answers.empty()) file.fail("plans", "there is none");
    answers.resize(std::min<std::size_t>(answers.size(), request.flags.count("top", {1, 100}, 3)));
    for (const input::Object& answer : answers) plans.push_back(plan_in(answer, request));
  }
  return plans;
}

int gpus_in(const input::Object& results) {
  const int processes = results.count("processes", {1, 1 << 20}, 1);
  return processes > 1 ? processes : static_cast<int>(results.objects("gpus").size());
}

// The prediction took NCCL's settings from the plan's cluster.
void warn_of_other_settings(Request& request, const input::Object& results, const input::Object& cluster_file) {
  const input::Object planned = cluster_file.has("nccl_env") ? cluster_file.object("nccl_env") : input::Object();
  const input::Object in_force = results.has("nccl_env") ? results.object("nccl_env") : input::Object();
  for (const std::string& key : validate::settings_that_matter(in_force)) {
    if (planned.text(key, "") != in_force.text(key))
      request.warnings.push_back(
          fmt::format("this ran with {}={}, which the plan's cluster does not have in its nccl_env", key,
                      input::printable(in_force.text(key))));
  }
}

Answer run_validate(Request& request) {
  const input::Object& flags = request.flags;
  const double tolerance = flags.number("tolerance", {0, 1000}, 10) / 100;
  const std::vector<Plan> plans = read_plans(request);
  if (flags.has("measured")) warn_of_idle_flags(request, {"script"}, "with --measured, which judges an earlier script");
  const ScratchFile script_file("script");
  const ScratchFile results_file("results");
  const std::string results = flags.text("measured", results_file.path);
  if (!flags.has("script") && !flags.has("measured")) run_probe(flags, {"--describe"}, results);
  const int gpus =
      flags.count("gpus", {1, 1 << 20}, flags.has("script") ? plans[0].gpus : gpus_in(input::Object::load(results)));

  std::vector<ValidationRun> validations;
  sim::Duration longest;
  for (const Plan& plan : plans)
    longest = std::max(longest, validations.emplace_back(plan.validation_on(gpus)).runs.back().predicted);
  const std::vector<std::string> arguments = {"--timeout", fmt::format("{:.0f}", 120 + 5 * longest.seconds()), "--play",
                                              flags.text("script", script_file.path)};
  const std::string script = script_for(validations).dump() + "\n";
  if (flags.has("script") && !flags.has("measured")) {
    input::replace_file(arguments.back(), script);
    return {{{"script", arguments.back()}, {"gpus", gpus}},
            fmt::format("Nothing is measured yet. On {}, run\n  hopcast-probe --timeout {} --play {} --output "
                        "results.json\nand then this command with --measured results.json in place of --script.\n",
                        counted(gpus, "GPU"), arguments[1], shell_word(arguments.back()))};
  }
  if (!flags.has("measured")) {
    // The probe reads it before this command has its answer.
    input::replace_now({arguments.back(), script});
    run_probe(flags, arguments, results);
  }
  const input::Object measured = input::Object::load(results);
  const validate::Verdict verdict = judge(validations, measured, tolerance);
  const std::string gpu = measured.objects("gpus").at(0).text("name");
  if (gpus > 1) warn_of_other_settings(request, measured, plans[0].cluster.spec().file);
  const std::string& planned_gpu = plans[0].cluster.gpu(0).name;
  if (topology::catalogue_name(gpu) != planned_gpu)
    request.warnings.push_back(
        fmt::format("the plan is for {}, but this ran on {}", input::printable(planned_gpu), input::printable(gpu)));
  return verdict_answer(validations, verdict, gpu, tolerance);
}

}  // namespace

Command validate_command() {
  return {.name = "validate",
          .summary = "Play a plan on real GPUs, and say whether they agree with its prediction",
          .examples = {"plan.json --top 3 --profile site.json",
                       "--cluster rtx-4090-x4 --model llama-3.2-1b --seq-len 2k --global-batch 8 --pp 2",
                       "plan.json --script script.json --gpus 16"},
          .flags = {{"top", "N", "How many of each file's plans (3)"},
                    {"tolerance", "X", "In percent (10)"},
                    {"gpus", "N", "GPUs to play on (all that there are)"},
                    output_flag("script", "Only write the script, for hopcast-probe --play elsewhere"),
                    {"measured", "FILE", "Judge the results of that"},
                    kProbeFlag},
          .files = "The --json of plan, simulate, moe or tune",
          .takes_job = true,
          .run = run_validate};
}

}  // namespace hopcast::tools
