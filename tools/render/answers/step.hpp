// What `simulate` says of one step.
#pragma once

#include "hopcast/planner/predict.hpp"
#include "hopcast/planner/questions/upgrades.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer step_answer(const planner::Prediction& prediction, const planner::Scenario& scenario);

// With the critical path.
void add_upgrades(Answer& answer, const planner::Prediction& prediction, const std::vector<planner::Upgrade>& upgrades);

// The row of `job` is marked.
void add_batch_table(Answer& answer, const std::vector<planner::Prediction>& curve, const traces::Job& job, int gpus);

}  // namespace hopcast::tools
