#include "hopcast/planner/questions/uncertainty.hpp"

#include <algorithm>

namespace hopcast::planner {

StepErrors measured_errors() {
  const input::Object errors = input::Object::parse(
#include "errors.json.inc"
      , "measured errors");
  return {errors.number("step time", {0, 100}) / 100, errors.number("shape", {0, 100}) / 100};
}

cost_models::Basis compute_basis(const Scenario& scenario) {
  cost_models::Basis least = cost_models::Basis::calibrated;
  for (const topology::NodeGroup& group : scenario.cluster.spec().groups) {
    const std::size_t index =
        scenario.profile.index_of("kernel.sustained_share", name_of(group.type.gpu(0).generation));
    least = std::min(least, scenario.profile.constants()[index].basis);
  }
  return least;
}

double likely_error(const Scenario& scenario) {
  const StepErrors errors = measured_errors();
  return compute_basis(scenario) == cost_models::Basis::calibrated ? errors.shape : errors.step_time;
}

bool is_tie(sim::Duration a, sim::Duration b) { return std::max(a, b) / std::min(a, b) <= 1 + measured_errors().shape; }

}  // namespace hopcast::planner
