#include "hopcast/planner/tracing/recorded.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/planner/tracing/observer.hpp"

namespace hopcast::planner {
namespace {

// A rank arrives at a message when the task before it on its stream ends.
traces::Occupancy occupancy_of(const FinishedRun& run, int rank_class, RecordedPrediction& prediction) {
  traces::Occupancy occupancy;
  std::vector<sim::TaskId> last(run.trace.streams.size(), sim::kNone);
  run.walk(rank_class, [&](const BoundOp& bound, sim::TaskId task) {
    if (task == sim::kNone) return;
    const traces::Op& op = *bound.op;
    const sim::Span& span = run.timeline.spans[task];
    const sim::TaskId before = std::exchange(last[op.stream], task);
    // The host's time to issue a captured message is no wait for other ranks.
    const sim::Duration issuing = op.recorded ? sim::Duration() : bound.host_lead;
    const sim::Duration arrival =
        std::min(run.timeline.end_of(before) + issuing, std::max(span.start, run.timeline.end_of(before)));
    if (const Price* price = run.price_of(bound)) {
      occupancy.communicate(arrival, span.start, span.end);
      const int size = run.trace.communicators[run.folding.groups[bound.group].communicator].group_size;
      PredictedMessage& message = prediction.messages[{std::string(price->op), price->size, size}];
      if (message.times.calls == 0) message = {{}, std::string(price->way), price->limit};
      message.times.add(span.end - arrival, span.start - arrival, run.folding.ranks[rank_class].size);
    } else if (std::holds_alternative<traces::Receive>(op.action)) {
      if (span.cause == before || span.cause == sim::kNone) return;
      occupancy.communicate(arrival, std::max(arrival, run.timeline.spans[span.cause].start), span.end);
    } else if (const sim::Duration start = run.start_of(op, task); op.recorded && op.recorded->communicates) {
      occupancy.communicate(start, std::min(start + op.recorded->late, span.end), span.end);
    } else {
      occupancy.compute(start, span.end);
    }
  });
  return occupancy;
}

}  // namespace

RecordedPrediction predict_recorded(const traces::Trace& trace, int steps, const cost_models::Platform& platform,
                                    Fidelity fidelity) {
  RecordedPrediction prediction;
  const auto measure = [&](const FinishedRun& run) {
    for (int id = 0; id < static_cast<int>(run.folding.ranks.size()); ++id) {
      const double share = 1.0 * run.folding.ranks[id].size / trace.program_of_rank.size();
      prediction.mean.add(occupancy_of(run, id, prediction).times(run.timeline.end()), share / steps);
    }
  };
  Replay result = replay(trace, platform, fidelity, {.finished = measure});
  prediction.step = result.time * (1.0 / steps);
  prediction.links = std::move(result.links);
  prediction.simulated_ranks = result.simulated_ranks;
  return prediction;
}

}  // namespace hopcast::planner
