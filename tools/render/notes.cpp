#include "hopcast/tools/render/notes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/traces/lowering/serving.hpp"

namespace hopcast::tools {
namespace {

using traces::Axis;

// Only where the difference is a real part of the step, and the rival is not itself the sufferer.
void note_contention(std::vector<std::string>& notes, const planner::Prediction& prediction, int gpus) {
  const planner::Replay& step = prediction.step;
  for (const Axis axis : {Axis::ep, Axis::cp, Axis::tp, Axis::pp}) {
    const planner::AxisTraffic& traffic = step.traffic[static_cast<int>(axis)];
    if (!traffic.rival || traffic.busy < traffic.alone * 1.05 || traffic.busy - traffic.alone < step.time * 0.01)
      continue;
    const std::string sharding = sharding_name(prediction.job, gpus);
    // A NIC's traffic crosses PCIe too, which may be the busier of the two.
    const std::string_view nic = name_of(topology::LinkKind::port);
    const bool uses_nics = std::ranges::count(step.links, nic, &planner::LinkUse::kind) > 0;
    const bool is_network =
        traffic.shared_link == nic || (uses_nics && traffic.shared_link == name_of(topology::LinkKind::pcie));
    notes.push_back(fmt::format(
        "{} takes {:.2f} times as long as it would alone, mostly because it shares {} with {}{}.", traffic_name(axis),
        traffic.busy / traffic.alone, is_network ? "its NICs" : "the " + traffic.shared_link,
        traffic_name(*traffic.rival), *traffic.rival == Axis::dp && !sharding.empty() ? " (" + sharding + ")" : ""));
  }
}

std::string balance_note(const planner::Balance& balance, const traces::Balancing& policy) {
  const std::string before = fmt::format("; without that a step takes {}.", to_string(balance.unbalanced));
  if (balance.layers_moved > 0) {
    return fmt::format("Rebalancing moves {} to other stages, up to {} a rank in {}, counted once every {}{}",
                       counted(balance.layers_moved, "layer"), to_string(balance.moved), to_string(balance.move_time),
                       counted(policy.rebalance_interval, "step"), before);
  }
  if (balance.micro_batches_moved == 0)
    return "No work is moved: no GPU is slow enough for that to pay, or the replicas must run in step.";
  return fmt::format("Faster replicas take over {} micro-batch{} a step{}", balance.micro_batches_moved,
                     balance.micro_batches_moved == 1 ? "" : "es", before);
}

void note_range(std::vector<std::string>& notes, const planner::StepRange& range) {
  constexpr std::array<std::string_view, planner::kDoubtNames.size()> kCauses = {
      "the speed of experts differs much between stacks", "the state is sharded over many ranks",
      "this GPU's constants are not from measured kernels", "the step waits for the host's CPU",
      "the model's code is your own"};
  if (range.is_calibrated && range.doubts.empty())
    notes.emplace_back("The range is narrower because the profile was calibrated on a step of this kind.");
  std::vector<std::string> causes;
  const planner::StepErrors errors = planner::measured_errors();
  for (const planner::Doubt doubt : range.doubts) {
    const int index = static_cast<int>(doubt);
    if (range.is_calibrated || errors.range_with[index] > errors.usual_range) causes.emplace_back(kCauses[index]);
  }
  if (!causes.empty()) notes.push_back(fmt::format("The range is wider because {}.", listed(causes, "and")));
}

void note_close_fit(std::vector<std::string>& notes, const planner::Memory& memory) {
  const double chance = fit_probability(memory);
  if (chance > planner::kNearlySure || chance < 1 - planner::kNearlySure) return;
  notes.push_back(fmt::format("Memory is near the limit: going by published runs, the chance that it fits is {:.0f}%.",
                              100 * chance));
}

void note_shortcuts(std::vector<std::string>& notes, const planner::Prediction& prediction) {
  const planner::Shortcuts& shortcuts = prediction.step.shortcuts;
  std::vector<std::string> taken;
  if (shortcuts.micro_batches > 0)
    taken.push_back(fmt::format("extrapolated from {} micro-batches", shortcuts.micro_batches));
  if (shortcuts.replicas > 0) taken.emplace_back("timed by the replicas that flaws or hashed routes slow most");
  if (shortcuts.links_alike) taken.emplace_back("timed as if every rank's links were as busy as the hottest experts'");
  if (prediction.spread && prediction.spread->simulated_steps < prediction.job.options.balancing.jitter_steps)
    taken.push_back(fmt::format("jittered by interpolating between {} steps", prediction.spread->simulated_steps));
  if (taken.empty()) return;
  constexpr double kUsualError = 0.01;
  std::vector<std::string> doubts;
  if (shortcuts.excess > kUsualError) doubts.push_back(percent(shortcuts.excess) + " too long");
  if (shortcuts.shortfall > kUsualError) doubts.push_back(percent(shortcuts.shortfall) + " too short");
  const std::string error = doubts.empty() ? "is nearly always within 1%" : "may be up to " + listed(doubts, "or");
  notes.push_back(
      fmt::format("The step is {}, which {}; --no-shortcuts simulates it all.", listed(taken, "and"), error));
}

}  // namespace

std::string traffic_name(Axis axis) {
  return std::array{"TP traffic", "PP traffic", "DP traffic",     "CP traffic",
                    "EP traffic", "offloading", "reading samples"}[static_cast<int>(axis)];
}

std::string choice_text(const cost_models::Choice& choice) {
  return fmt::format("{} with {} on {}", name_of(choice.algorithm), name_of(choice.protocol),
                     counted(choice.channels, "channel"));
}

std::string sharding_name(const traces::Job& job, int gpus) {
  std::vector<int> shards;
  std::vector<std::string> offloaded;
  for (const traces::ModelState state : {traces::kOptimizerState, traces::kGradientState, traces::kParameterState}) {
    if (job.shards(state, gpus) > 1) shards.push_back(job.shards(state, gpus));
    if (job.options.sharding.planes[state].offload)
      offloaded.emplace_back(std::array{"optimizer", "gradients", "parameters"}[state]);
  }
  std::vector<std::string> parts;
  if (!shards.empty()) parts.push_back(fmt::format("ZeRO-{}", shards.size()));
  if (!shards.empty() && shards.back() < job.replicas(gpus))
    parts[0] += shards[0] == shards.back() ? fmt::format(" over {}", shards[0])
                                           : fmt::format(" over {}", fmt::join(shards, "/"));
  if (!offloaded.empty()) parts.push_back(listed(offloaded, "and") + " on the host");
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<std::string> notes_on(const planner::Prediction& prediction, const planner::Scenario& scenario) {
  const traces::Job& job = prediction.job;
  std::vector<std::string> notes;
  note_contention(notes, prediction, scenario.cluster.gpu_count());
  note_range(notes, step_range(scenario, prediction));
  if (!job.serves()) note_close_fit(notes, prediction.memory);
  if (std::ranges::count(prediction.step.traffic, cost_models::kBufferLimit, &planner::AxisTraffic::limit) > 0) {
    notes.emplace_back(
        "A channel sends one buffer in each round trip, and that holds traffic back here. A larger NCCL_BUFFSIZE in "
        "nccl_env lifts it for collectives, and NCCL_P2P_NET_CHUNKSIZE for pipeline messages.");
  }
  if (job.options.sync.by_deadline)
    notes.push_back(fmt::format("{} of the DP traffic misses its deadline.",
                                percent(prediction.step.traffic[static_cast<int>(Axis::dp)].late)));
  if (const auto& spread = prediction.spread) {
    notes.push_back(fmt::format(
        "With jitter, the median of {} steps takes {} and the 99th percentile {}; their standard deviation is {}.",
        job.options.balancing.jitter_steps, to_string(spread->median), to_string(spread->p99),
        to_string(spread->deviation)));
  }
  if (job.phase == traces::Workload::prefill && serving_rounds(job, scenario.cluster.gpu_count()) < job.pp) {
    notes.push_back(
        fmt::format("One batch does not fill the pipeline, so this rate needs {:.1f} batches under way at once. Memory "
                    "is counted for one.",
                    prediction.latency() / prediction.step.time));
  }
  if (prediction.balance) notes.push_back(balance_note(*prediction.balance, job.options.balancing));
  if (const sim::Bytes host = std::ranges::max(prediction.memory.stages, {}, &planner::StageMemory::host).host;
      host > sim::Bytes()) {
    notes.push_back(fmt::format("Each GPU needs up to {} of host memory.", to_string(host)));
  }
  if (const std::vector<std::string> changes = changes_to_numerics(job); !changes.empty()) {
    notes.push_back(fmt::format("The effect on convergence of {} is not modelled.", listed(changes, "and")));
  }
  note_shortcuts(notes, prediction);
  return notes;
}

}  // namespace hopcast::tools
