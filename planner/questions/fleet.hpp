// Serving at scale: the trade between latency and throughput, and the instances that a token rate needs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/search/search.hpp"

namespace hopcast::planner {

// The same layout at an eighth of the batch up to eight times it, as far as the first that does not fit.
std::vector<Prediction> batch_curve(const Scenario& scenario, const cost_models::Platform& platform,
                                    const traces::Job& job);

struct ServingGoal {
  double tokens_per_s = 0;
  std::optional<sim::Duration> latency;
  int most_gpus = 0;         // of one instance
  bool holds_batch = false;  // at the scenario's own
};

// Copies of one size of instance, at the batch that gives the most tokens within the latency.
struct Fleet {
  int nodes = 0;  // of an instance
  int instance_gpus = 0;
  Prediction plan;
  double instances = 0;
  bool meets_goal = false;  // or else it has the least latency of its size

  double gpus() const { return instances * instance_gpus; }
  double tokens_per_s_per_gpu() const { return plan.tokens_per_s / instance_gpus; }
};

struct Fleets {
  std::vector<Fleet> sizes;  // the smallest instance first
  std::optional<std::size_t> chosen;
  std::string obstacle;  // why the last size without a plan had none
};

// Doubles an instance's nodes for as long as that saves GPUs or latency.
Fleets size_serving(const Scenario& scenario, const ServingGoal& goal, const SearchOptions& options);

}  // namespace hopcast::planner
