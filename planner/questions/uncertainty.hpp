// How far a predicted step may be from a real one, going by the errors on published runs.
#pragma once

#include "hopcast/planner/scenario.hpp"

namespace hopcast::planner {

// Median errors, as shares.
struct StepErrors {
  double step_time = 0;
  double shape = 0;  // what is left between runs on the same machine and software
};

StepErrors measured_errors();

// The least that is known of the GPUs' speed in training.
cost_models::Basis compute_basis(const Scenario& scenario);

// A measured step of the user's own takes out the error that all their steps share.
double likely_error(const Scenario& scenario);

// Whether two plans are too close for the model to tell which is faster.
bool is_tie(sim::Duration a, sim::Duration b);

}  // namespace hopcast::planner
