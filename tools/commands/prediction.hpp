// What `plan` and `simulate` share.
#pragma once

#include <string>
#include <vector>

#include "hopcast/planner/predict.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

std::vector<Flag> fidelity_flags();
planner::Fidelity read_fidelity(const input::Object& flags);

Json to_json(const planner::Prediction& prediction, const planner::Scenario& scenario);

// The cluster, the model, the batch and the software, and how far the constants behind them are known.
std::string scenario_lines(const planner::Scenario& scenario);

// "tp4 pp4x5 dp4 mb1 sp z1"
std::string strategy_name(const traces::Job& job, int gpus);

// "compute, 85% of the step; the largest loss is ..."
std::string what_limits(const planner::Prediction& prediction);

}  // namespace hopcast::tools
