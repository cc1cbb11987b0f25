// Moves work away from slow GPUs. docs/models/options.md says how.
#pragma once

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/planner/scenario.hpp"
#include "hopcast/traces/lowering/generator.hpp"

namespace hopcast::planner {

// A job as it comes to run.
struct ResolvedJob {
  traces::Job job;
  traces::Arrangement arrangement;
  Replay step;
};

struct Balance {
  int layers_moved = 0;         // to another stage
  int micro_batches_moved = 0;  // to another replica, in each step
  sim::Bytes moved;             // by the busiest rank, when layers move
  sim::Duration move_time;
  sim::Duration unbalanced;  // the step if nothing moved
};

// Changes the job if that pays, and adds to its step what monitoring and moving cost.
Balance rebalance(ResolvedJob& resolved, const Scenario& scenario, const cost_models::Platform& platform,
                  Fidelity fidelity);

}  // namespace hopcast::planner
