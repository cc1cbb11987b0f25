// Searches a deployment's layout, limits and replicas. docs/models/serving.md describes how.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hopcast/serving/search/trial.hpp"

namespace hopcast::serving {

struct ServingSearchOptions {
  // Otherwise the most load that the scenario's cluster can carry.
  bool finds_fewest_gpus = false;
  int most_gpus = topology::kMostGpus;
  int finalists = 5;  // that are simulated, of the colocated candidates and again of the disaggregated
  std::function<void(double)> progress;
  std::function<bool()> interrupted;
};

struct ServingSearch {
  std::vector<ServingPlan> plans;  // all within the limits, the best first
  // The plans under lighter loads too, where none has both more tokens a GPU and a shorter TPOT. By rising TPOT.
  std::vector<ServingPlan> frontier;
  Longest longest;           // of the requests that were tried
  int layouts = 0;           // that can run
  sim::Duration least_ttft;  // over those, for a lone request
  sim::Duration least_tpot;
  std::string obstacle;  // why the largest layout that cannot run does not
};

// The keys of the scenario's deployment file are held. Throws input::Error for a cluster of several kinds of node.
ServingSearch search_serving(const Scenario& scenario, const cost_models::Profile& profile,
                             const ServingSearchOptions& options);

}  // namespace hopcast::serving
