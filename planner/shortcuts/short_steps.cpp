#include "hopcast/planner/shortcuts/short_steps.hpp"

#include <algorithm>

#include "hopcast/planner/shortcuts/split_parts.hpp"

namespace hopcast::planner {
namespace {

using sim::Duration;

// Two causes that end together may be blamed differently in the two steps, which would make one part shrink with
// every round. So no part shrinks, and together they grow by as much as the step.
TimeSplit extrapolated_split(TimeSplit shorter, TimeSplit longer, Duration growth) {
  const std::vector<Duration*> before = parts_of(shorter);
  const std::vector<Duration*> parts = parts_of(longer);
  std::vector<Duration> gains;
  Duration total;
  for (std::size_t part = 0; part < parts.size(); ++part)
    total += gains.emplace_back(std::max(Duration(), *parts[part] - *before[part]));
  for (std::size_t part = 0; part < parts.size() && total > Duration(); ++part)
    *parts[part] += growth * (gains[part] / total);
  return longer;
}

AxisTraffic extrapolated_traffic(const AxisTraffic& shorter, AxisTraffic traffic, double rounds_left) {
  const sim::Bytes late = extrapolated(shorter.sent * shorter.late, traffic.sent * traffic.late, rounds_left);
  traffic.alone = extrapolated(shorter.alone, traffic.alone, rounds_left);
  traffic.sent = extrapolated(shorter.sent, traffic.sent, rounds_left);
  traffic.busy = std::max(traffic.busy, extrapolated(shorter.busy, traffic.busy, rounds_left));
  if (traffic.sent > sim::Bytes()) traffic.late = std::clamp(late / traffic.sent, 0.0, 1.0);
  return traffic;
}

}  // namespace

std::optional<ShortSteps> short_steps(const traces::Model& model, const traces::Job& job, int gpus) {
  constexpr double kLeastLayerPasses = 1000;
  // The first and the last micro-batch differ from the rest, as they move the weights and the gradients.
  constexpr int kLeastMicroBatches = 3;
  constexpr int kRoundsToFill = 2;
  const int micro_batches = job.micro_batches(gpus);
  // A staggered step is timed by whichever stream is longest, and a queue of samples may take long to run dry.
  const bool repeats =
      !job.serves() && !traits_of(job.schedule).is_staggered && job.options.input.storage == traces::Storage::memory;
  if (!repeats || 1.0 * micro_batches * model.layers < kLeastLayerPasses) return std::nullopt;
  const int round = job.pp;
  const int fewer = std::max(kRoundsToFill * round, kLeastMicroBatches) + micro_batches % round;
  const int more = fewer + round;
  if (fewer + more >= micro_batches) return std::nullopt;
  const auto with_micro_batches = [&](int count) {
    traces::Job shortened = job;
    shortened.global_batch = job.global_batch / micro_batches * count;
    return shortened;
  };
  return ShortSteps{with_micro_batches(fewer), with_micro_batches(more), 1.0 * (micro_batches - more) / round};
}

Replay extrapolated_replay(const Replay& shorter, const Replay& longer, double rounds_left) {
  Replay whole = longer;
  whole.time = extrapolated(shorter.time, longer.time, rounds_left);
  whole.split = extrapolated_split(shorter.split, longer.split, whole.time - longer.time);
  if (whole.split.compute > Duration()) {
    const Duration memory_bound = extrapolated(shorter.memory_bound(), longer.memory_bound(), rounds_left);
    whole.memory_bound_share = std::clamp(memory_bound / whole.split.compute, 0.0, 1.0);
  }
  whole.critical_path = extrapolated_split(shorter.critical_path, longer.critical_path, whole.time - longer.time);
  for (std::size_t axis = 0; axis < whole.traffic.size(); ++axis)
    whole.traffic[axis] = extrapolated_traffic(shorter.traffic[axis], longer.traffic[axis], rounds_left);
  for (LinkUse& link : whole.links) {
    const auto before = std::ranges::find(shorter.links, link.kind, &LinkUse::kind);
    if (before == shorter.links.end()) continue;
    link.carried = extrapolated(before->carried, link.carried, rounds_left);
    const Duration busy = extrapolated(shorter.time * before->utilisation, longer.time * link.utilisation, rounds_left);
    link.utilisation = std::min(1.0, busy / whole.time);
  }
  std::ranges::stable_sort(whole.links, std::greater(), &LinkUse::utilisation);
  for (std::size_t program = 0; program < whole.ends.size(); ++program)
    whole.ends[program] = std::min(whole.time, extrapolated(shorter.ends[program], longer.ends[program], rounds_left));
  return whole;
}

}  // namespace hopcast::planner
