// Turns what was measured into what can be fitted.
#pragma once

#include <cmath>

#include "hopcast/planner/scenario.hpp"
#include "hopcast/validate/fitter.hpp"
#include "hopcast/validate/logs/machine.hpp"

namespace hopcast::validate {

// A time on the user's own machine, as the median of `count`. Short ones scatter more.
inline Point local_point(double us, double count = 1) { return {us, us < 100 ? 0.05 : 0.025, std::sqrt(count)}; }

// In microseconds. The collectives of one series are of one operation.
std::vector<double> predict_all(const std::vector<Measurement>& series, const topology::Cluster& cluster,
                                const cost_models::Profile& profile);

// Marks it as a user's sweep of a collective on that cluster. One across the network may move only the network's
// constants, and one within a node only those of the links there and of NCCL's kernels.
Observation as_sweep(Observation observation, traces::CollectiveOp op, const topology::Cluster& cluster);

// One for each series. Of copies that the model cannot tell apart only the median is kept, and what the cluster cannot
// do is left out, with a warning.
std::vector<Observation> observations_of(const Recording& recording, const topology::Cluster& cluster,
                                         const cost_models::Profile& profile, const std::string& path,
                                         std::vector<std::string>& warnings);

traces::Trace trace_of(const planner::Scenario& scenario);

// Measured step times of one job, in seconds. `start` is not used, and stays because the signature was released.
Observation step_observation(const planner::Scenario& given, const cost_models::Profile& start,
                             std::vector<Point> points);

}  // namespace hopcast::validate
