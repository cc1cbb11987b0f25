// What the probe is to play of a plan, and what hopcast expects of each run.
#pragma once

#include <set>

#include <nlohmann/json.hpp>

#include "hopcast/planner/moe/setup.hpp"
#include "hopcast/planner/scenario.hpp"

namespace hopcast::validate {

struct Expectation {
  std::string kind;  // runs of one kind are added up
  double count = 1;  // how many times it counts
  sim::Duration predicted;
};

struct ValidationRun {
  std::string name;
  nlohmann::ordered_json script;
  std::vector<Expectation> runs;  // in the script's order; the last is the plan itself
  std::set<std::string> unconfirmed;
  int ranks = 0;
  bool compares_settings = false;  // its runs are other thresholds, rather than parts of the last
};

// On at most `gpus`. Predictions are of exactly what is played, with the probe's cost of a launch.
ValidationRun step_validation(const planner::Scenario& scenario, int gpus);
ValidationRun layer_validation(const planner::LayerSetup& setup, const topology::Cluster& cluster,
                               const cost_models::Profile& profile, int gpus);

}  // namespace hopcast::validate
