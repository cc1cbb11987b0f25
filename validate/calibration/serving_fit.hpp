// Fits a profile to benchmarks of one serving deployment. docs/calibration.md describes it.
#pragma once

#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/validate/calibration/calibrate.hpp"
#include "hopcast/validate/logs/serving_results.hpp"

namespace hopcast::validate {

// Its points are in milliseconds: the time for each token of the throughput, then the TPOT and the TTFT if the result
// has them. The scenario's own load is not used.
Observation serving_observation(serving::Scenario scenario, const ServingResult& result);

// As `calibrate`, but with few simulations, and leaving out whole runs.
Calibration calibrate_serving(const cost_models::Profile& start, const std::vector<Observation>& runs);

}  // namespace hopcast::validate
