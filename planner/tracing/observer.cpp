#include "hopcast/planner/tracing/observer.hpp"

namespace hopcast::planner {

void FinishedRun::walk(int rank_class, const std::function<void(const BoundOp&, sim::TaskId)>& visit) const {
  const std::size_t streams = trace.streams.size();
  std::vector<std::size_t> issued(streams);
  for (const traces::Call& call : trace.programs[trace.program_of_rank[folding.ranks[rank_class].first]].calls) {
    for (int repetition = 0; repetition < call.times; ++repetition) {
      for (const BoundOp& bound : works.block(rank_class, call.block)) {
        const int stream = bound.op->stream;
        const bool joins = std::holds_alternative<traces::Join>(bound.op->action);
        visit(bound, joins ? sim::kNone : timeline.streams[rank_class * streams + stream][issued[stream]++]);
      }
    }
  }
}

sim::Duration FinishedRun::start_of(const traces::Op& op, sim::TaskId task) const {
  return timeline.spans[task].start + (op.recorded ? op.recorded->pause : sim::Duration());
}

}  // namespace hopcast::planner
