#pragma once

#include "hopcast/traces/lowering/parts.hpp"

namespace hopcast::planner {

// Bytes of activations in one part of the model, for one micro-batch.
struct Footprint {
  double kept = 0;     // from its forward pass to its backward one
  double working = 0;  // during its backward pass, on top of what is kept
};

// By Part::index().
std::vector<Footprint> footprints(const traces::Model& model, const traces::Job& job);

}  // namespace hopcast::planner
