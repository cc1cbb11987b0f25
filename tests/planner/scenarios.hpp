// Scenarios for the planner's tests, written by hand.
#pragma once

#include <fmt/core.h>

#include "hopcast/planner/predict.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::testing {

// `model` is a preset's name or the members of a model file.
inline planner::Scenario scenario(const std::string& machine, const std::string& model, const std::string& job,
                                  cost_models::Profile profile = cost_models::Profile::defaults()) {
  const input::Object file = model.starts_with('"') ? object(model) : traces::model_presets().object(model);
  return planner::make_scenario(cluster(machine), std::move(profile), traces::read_model(file), object(job));
}

inline planner::Prediction predicted(const planner::Scenario& given,
                                     planner::Fidelity fidelity = planner::Fidelity::folded) {
  return predict(given, {given.cluster, given.profile}, given.job, fidelity);
}

}  // namespace hopcast::testing
