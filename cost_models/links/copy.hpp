// Copies between GPUs and the host, simulated chunk by chunk. docs/models/copies.md describes the model.
#pragma once

#include <string>
#include <vector>

#include "hopcast/cost_models/links/copy_route.hpp"

namespace hopcast::cost_models {

// From the flags of `transfer`, or a measurement that has the same keys.
CopyRequest read_copy_request(const input::Object& flags, int gpus);

struct CopyResult {
  sim::Duration time;  // from the first issue until the host knows of the end
  CopyRoute route;
  std::string limit;       // the resource or fixed cost that takes the most time
  double limit_share = 0;  // of the whole
  std::vector<ResourceLoad> loads;
};

CopyResult simulate_copy(const Machine& machine, const CopyRequest& request);

}  // namespace hopcast::cost_models
