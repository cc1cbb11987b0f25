#pragma once

#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/tools/render/answer.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::tools {

// What page/timeline.js draws: the passes and the traffic of the first rank of each stage. In a long step,
// neighbouring operations are merged, so that the page stays small.
Json step_timeline(const planner::FinishedRun& run, const traces::Job& job);
// The same for each recorded or captured rank.
Json recording_timeline(const planner::FinishedRun& run);

}  // namespace hopcast::tools
