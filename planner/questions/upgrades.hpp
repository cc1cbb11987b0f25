// What to buy or fix first: the step again, with each resource doubled in turn.
#pragma once

#include <string>
#include <vector>

#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

struct Upgrade {
  std::string resource;
  sim::Duration step;
};

// The fastest first. The job stays as it is, and kinds of link that it does not use are left out.
std::vector<Upgrade> rank_upgrades(const Scenario& scenario, const Prediction& present, Fidelity fidelity);

}  // namespace hopcast::planner
