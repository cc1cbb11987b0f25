// A quick stand-in for an observation that is a whole simulation, made from its response to each constant.
#pragma once

#include "hopcast/validate/fitter.hpp"

namespace hopcast::validate {

// Equal to the observation at this profile. Its slopes are those of the surrogate, if it has one. Each time is taken to
// be linear in a constant that lengthens it, and in the inverse of one that shortens it, as a sum of delays and of
// amounts over rates is.
Observation linear_response(Observation observation, const cost_models::Profile& profile, const FitOptions& options);

}  // namespace hopcast::validate
