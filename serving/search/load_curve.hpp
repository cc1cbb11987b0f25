// Latency against throughput: one deployment under lighter and heavier loads of the same kind.
#pragma once

#include <vector>

#include "hopcast/serving/simulation/scenario.hpp"

namespace hopcast::serving {

struct LoadPoint {
  double offered = 0;  // clients in a closed loop, and otherwise requests a second
  Outcome outcome;
};

// In rising order, with the scenario's own load among them. From that load on, it ends once two have been
// overloaded.
std::vector<LoadPoint> load_curve(const Scenario& scenario, const cost_models::Platform& platform);

}  // namespace hopcast::serving
