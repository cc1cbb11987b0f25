// A collective chunk by chunk, with a flow for each on every connection: what the steady flow is checked against.
#pragma once

#include <memory>
#include <vector>

#include "hopcast/cost_models/collectives/timing.hpp"

namespace hopcast::cost_models {

// Can be run any number of times, one after another or at once. It must outlive its runs.
class StepwiseCollective {
 public:
  StepwiseCollective(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, sim::Engine& engine,
                     ResourceMap& resources);

  // The steps alone, without Timing::fixed.
  void run(sim::Callback done) const;

  double flow_count() const { return static_cast<double>(steps_) * links_.size(); }

 private:
  struct Link {
    int from = 0;
    int to = 0;
    sim::DemandId demand = 0;
    double chunk = 0;
    sim::Duration sync;
    sim::Duration delay;
    bool cuts_through = false;
  };
  struct Run;

  sim::Engine& engine_;
  std::int64_t steps_;
  int lag_;  // steps between what a junction receives and what it sends on
  std::vector<Link> links_;
  std::vector<std::vector<int>> inputs_;  // by junction
  std::vector<std::vector<int>> outputs_;
};

}  // namespace hopcast::cost_models
