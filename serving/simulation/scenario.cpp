#include "hopcast/serving/simulation/scenario.hpp"

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/run.hpp"

namespace hopcast::serving {

Outcome simulate(const Scenario& scenario, const cost_models::Profile& profile) {
  const cost_models::Platform platform(scenario.cluster, profile);
  const Requests requests = draw_requests(scenario.load);
  const Service service(platform, scenario.model, scenario.deployment, longest_of(requests));
  return outcome_of(run_requests(service, requests), requests, scenario.load.limits);
}

Outcome simulate(const Service& service, const Load& load) {
  const Requests requests = draw_requests(load);
  return outcome_of(run_requests(service, requests), requests, load.limits);
}

}  // namespace hopcast::serving
