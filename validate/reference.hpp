// The published measurements in validate/reference/, as observations to fit on.
#pragma once

#include <string>
#include <vector>

#include "hopcast/validate/fitter.hpp"

namespace hopcast::validate {

std::vector<Observation> kernel_observations(const std::string& folder);
std::vector<Observation> transfer_observations(const std::string& folder);
// Weighted for a fit on them all, or else each as a user's log would be.
std::vector<Observation> collective_observations(const std::string& folder, bool pooled = true);
std::vector<Observation> moe_observations(const std::string& folder);
// The all-reduces that a serving engine runs with a kernel of its own.
std::vector<Observation> engine_observations(const std::string& folder);
// Those that were timed.
std::vector<Observation> training_observations(const std::string& folder);

}  // namespace hopcast::validate
