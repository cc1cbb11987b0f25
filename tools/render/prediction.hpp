// A predicted step, in words and as JSON.
#pragma once

#include <string>
#include <vector>

#include "hopcast/planner/breakdown.hpp"
#include "hopcast/planner/predict.hpp"
#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/tools/render/answer.hpp"
#include "hopcast/tools/render/strategy.hpp"

namespace hopcast::tools {

Json to_json(const planner::Prediction& prediction, const planner::Scenario& scenario);

// The cluster, the model, the batch and the software, and how far the constants behind them are known.
std::string scenario_lines(const planner::Scenario& scenario);
// The same without the cluster, and the model alone.
std::string job_lines(const planner::Scenario& scenario);
std::string model_line(const traces::Model& model);

// Seconds by the part of the step. part_with_key reads one of its keys back, and part_name puts a part into words.
Json split_json(const planner::TimeSplit& split);
std::optional<planner::StepPart> part_with_key(std::string_view key);
std::string part_name(planner::StepPart part);
std::string part_name(std::string_view key);

// "24.1 s to 30.2 s"
std::string likely_range(const planner::Prediction& prediction, const planner::Scenario& scenario);
// For a step of the scenario's own job.
std::string likely_range(sim::Duration step, const planner::Scenario& scenario);

// "arithmetic (70.0% of the step), then memory bandwidth (15.0%) and ...", which names the largest loss too.
std::string what_limits(const planner::Prediction& prediction);

// "Cluster  hgx-h800: nodes of 8 ..., at 2 a GPU-hour"
std::string offer_line(const planner::Offer& offer);
std::string offer_line(const std::string& name, const topology::Cluster& cluster, const planner::Pricing& pricing);

}  // namespace hopcast::tools
