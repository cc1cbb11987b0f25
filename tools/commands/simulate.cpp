#include "hopcast/tools/commands/support/emit.hpp"
#include "hopcast/tools/commands/support/explain.hpp"
#include "hopcast/tools/commands/support/exports.hpp"
#include "hopcast/tools/commands/support/framework_limits.hpp"
#include "hopcast/tools/commands/support/hashing_range.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/incidents.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/commands/support/replaying.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/commands/support/wiring_range.hpp"
#include "hopcast/tools/render/answers/step.hpp"
#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;

// It is worked out again without each key, which may take about half a second in all.
bool is_quick(const planner::Scenario& scenario, const Prediction& prediction, planner::Fidelity fidelity) {
  constexpr double kMostLayerPasses = 100'000;
  const std::vector<std::string> keys = scenario.job_file.keys();
  const auto given = std::ranges::count_if(keys, [&](const std::string& key) { return scenario.job_file.has(key); });
  const double trials = std::max<double>(5, given);
  const traces::Job& job = prediction.job;
  const int gpus = scenario.cluster.gpu_count();
  const double steps = prediction.spread ? job.options.balancing.jitter_steps : 1;
  const double passes =
      steps * prediction.step.simulated_ranks * job.micro_batches(gpus) * scenario.model.layers / job.stages();
  return fidelity == planner::Fidelity::folded && gpus <= kMostQuickGpus && trials * passes <= kMostLayerPasses;
}

sim::Duration step_time_on(const topology::Cluster& cluster, planner::Scenario scenario, const traces::Job& job) {
  scenario.cluster = cluster;
  return predict(scenario, {scenario.cluster, scenario.profile}, job, planner::Fidelity::folded, false).step.time;
}

bool uses_uplinks(const planner::Replay& step) {
  return std::ranges::count(step.links, name_of(topology::LinkKind::leaf), &planner::LinkUse::kind) > 0;
}

Examined examine_job(Request& request) {
  const planner::Scenario scenario = load_scenario(request);
  check_emit_flags(request, scenario);
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  add_warnings(request, platform);
  const std::vector<topology::Incident> incidents = read_incidents(request, scenario.cluster);
  const Prediction prediction = predict(scenario, platform, scenario.job, read_fidelity(request.flags));

  Answer answer = step_answer(prediction, scenario);
  add_batch_curve(answer, scenario, platform, scenario.job);
  if (request.flags.flag("explain", false)) add_explanation(answer, scenario, prediction, read_fidelity(request.flags));
  const bool can_repeat = is_quick(scenario, prediction, read_fidelity(request.flags));
  // The text of --emit takes the place of the answer's.
  const bool is_shown = !request.flags.has("emit") || request.flags.flag("json", false);
  if (!is_shown) warn_of_idle_flags(request, {"incident"}, "with --emit");
  if (is_shown && !incidents.empty())
    add_step_with_incidents(answer, request, incidents, scenario, platform, prediction.course);
  const auto time_on = [&](const topology::Cluster& other) { return step_time_on(other, scenario, prediction.job); };
  if (can_repeat && !request.is_trial)
    add_wiring_range(answer, scenario.cluster, "A step", prediction.step.time, time_on);
  const bool is_folded = read_fidelity(request.flags) == planner::Fidelity::folded;
  if (is_shown && is_folded && !request.is_trial && uses_uplinks(prediction.step))
    add_hashing_range(answer, scenario.cluster, "a step", prediction.step.time, time_on);
  add_settings(answer, request, scenario, prediction);
  answer.json["broken_rules"] = broken_rules_json(scenario, scenario.job);
  warn_of_broken_rules(request, scenario, scenario.job);
  export_job(request, scenario, platform, prediction.course);
  // A switch that only states its framework's default leaves the input as it was.
  Json keys = software_in_use(scenario.model, scenario.job);
  keys.update(to_json(scenario.job));
  return {std::move(answer), {scenario.cluster, scenario.model, keys}, key_effects(scenario, prediction), can_repeat};
}

Answer run_simulate(Request& request) {
  if (request.flags.has("trace")) return simulate_recording(request);
  refuse_recording_flags(request);
  return answer_and_warn(request, examine_job);
}

}  // namespace

Command simulate_command() {
  std::vector<Flag> flags = {{"explain", "", "Show the critical path, and what doubling each resource would save"},
                             kIncidentFlag,
                             emit_flag(),
                             launcher_flag(),
                             {kNoLimitsFlag, "", "With --emit, write a job that the framework cannot run too"}};
  for (const std::vector<Flag>& more : {recording_flags(), export_flags(), fidelity_flags()})
    flags.insert(flags.end(), more.begin(), more.end());
  for (Flag& flag : flags) {
    if (flag.name == "step" || flag.name == "ranks" || flag.name.starts_with("chakra")) flag.group = "Recordings";
  }
  return {
      .name = "simulate",
      .summary = "Predict one strategy's step time, communication and memory",
      .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256 --tp 8 --pp 4",
                   "--cluster dgx-a100:2 --model llama-2-7b --seq-len 4k --global-batch 64 --set cluster.nic_gbps=100",
                   "--cluster hgx-h800:256 --model deepseek-v3 --job examples/deepseek-v3.json",
                   "--cluster rtx-4090-x4 --model llama-3.1-70b --job examples/qlora.json",
                   "--cluster dgx-h100:2 --trace examples/workload.txt",
                   "--cluster dgx-h100 --model llama-3.1-70b --phase decode --seq-len 4k --global-batch 64 --tp 8"},
      .flags = flags,
      .takes_job = true,
      .run = run_simulate,
      .repeats = {"incident"}};
}

}  // namespace hopcast::tools
