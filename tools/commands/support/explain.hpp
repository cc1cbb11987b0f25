// The parts of an answer that take further simulations of a job.
#pragma once

#include "hopcast/planner/predict.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// The critical path by cause, and what doubling each resource would gain.
void add_explanation(Answer& answer, const planner::Scenario& scenario, const planner::Prediction& prediction,
                     planner::Fidelity fidelity);

// Latency against throughput as the batch grows. Does nothing for training.
void add_batch_curve(Answer& answer, const planner::Scenario& scenario, const cost_models::Platform& platform,
                     const traces::Job& job);

}  // namespace hopcast::tools
