// Reads a timeline for where the time went.
#pragma once

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/planner/replay/task_factory.hpp"

namespace hopcast::planner {

// The timeline has the trace's streams for each class of ranks in turn.
Replay account(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
               const TaskFactory& factory, const sim::Timeline& timeline);

}  // namespace hopcast::planner
