// All that one question about serving depends on.
#pragma once

#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/serving/description/load.hpp"
#include "hopcast/serving/simulation/outcome.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {

struct Scenario {
  topology::Cluster cluster;
  traces::Model model;
  Deployment deployment;
  Load load;
};

// Draws the load's requests, and runs them. Throws input::Error if the deployment cannot run.
Outcome simulate(const Scenario& scenario, const cost_models::Profile& profile);

// The same on a service that was made for requests as long.
Outcome simulate(const Service& service, const Load& load);

}  // namespace hopcast::serving
