// What the commands that predict a step share.
#pragma once

#include <string>
#include <vector>

#include "hopcast/planner/predict.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/strategy.hpp"

namespace hopcast::tools {

std::vector<Flag> fidelity_flags();
planner::Fidelity read_fidelity(const input::Object& flags);

Json to_json(const planner::Prediction& prediction, const planner::Scenario& scenario);

// The cluster, the model, the batch and the software, and how far the constants behind them are known.
std::string scenario_lines(const planner::Scenario& scenario);
// The same without the cluster, and the model alone.
std::string job_lines(const planner::Scenario& scenario);
std::string model_line(const traces::Model& model);

// Seconds by cause, and a key of that in words.
Json split_json(const planner::TimeSplit& split);
std::string part_name(std::string_view key);

// "24.1 s to 30.2 s"
std::string likely_range(sim::Duration step, const planner::Scenario& scenario);

// "compute, 85% of the step; the largest loss is ..."
std::string what_limits(const planner::Prediction& prediction);

}  // namespace hopcast::tools
