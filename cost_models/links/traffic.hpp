// Any list of flows between GPUs, sharing the machine's links.
#pragma once

#include <vector>

#include "hopcast/cost_models/links/machine.hpp"
#include "hopcast/sim/flow_list.hpp"
#include "hopcast/topology/incidents.hpp"

namespace hopcast::cost_models {

struct TrafficFlow {
  Rank source = 0;
  Rank target = 0;
  sim::Bytes size;
  sim::Duration start;
};

struct TrafficResult {
  sim::Duration end;
  std::vector<sim::Duration> finishes;  // by flow
  std::vector<ResourceLoad> loads;      // from the first start to the end
  bool exact = true;
};

// Each flow takes the route that an `auto` copy would, waits out its latency, and then runs on all its legs at once.
// No host is involved. A flow that is empty, or from a GPU to itself, finishes as it starts.
TrafficResult simulate_traffic(const Machine& machine, const std::vector<TrafficFlow>& flows,
                               const sim::ListOptions& options = {});
// While links change their speeds. The routes stay as they are.
TrafficResult simulate_traffic(const Machine& machine, const std::vector<TrafficFlow>& flows,
                               const sim::ListOptions& options, const topology::SpeedChanges& changes);

}  // namespace hopcast::cost_models
