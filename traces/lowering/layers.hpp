// The kernels and traffic of each part of a transformer, for one micro-batch on one rank.
#pragma once

#include "hopcast/traces/lowering/sublayers.hpp"

namespace hopcast::traces {

// A backward pass includes any recomputation.
Block part_block(const PartContext& context, Part part, PassKind kind);

// One micro-batch's forward pass through an expert layer and another's backward pass, in the order of figure 4 of
// arXiv:2412.19437: each one's exchanges run beside the other's compute.
Block paired_layer_block(const PartContext& context);

}  // namespace hopcast::traces
