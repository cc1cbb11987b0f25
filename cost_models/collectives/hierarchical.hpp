// The rings of a hierarchical collective: one within each node, and one among the GPUs of each rail.
#pragma once

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::cost_models {

// The GPU in that place of each domain.
CommunicatorLayout rail_of(const Platform& platform, const CommunicatorLayout& comm, std::size_t place);

// Each has all the rings of its kind, side by side.
AlgorithmGraph wire_each_node(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op);
AlgorithmGraph wire_each_rail(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op);

}  // namespace hopcast::cost_models
