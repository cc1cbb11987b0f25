// The stages of a very large collective, from a few of its domains.
//
// Where every domain is alike and no uplink can fill, a domain's links carry the same loads however many others there
// are. Only the number of hops and the switches that they cross grow, and those can be counted without any links.
// The fullest uplink and the most degraded link, if there are any, are each one more stage.
#pragma once

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::cost_models {

// Enough of an algorithm graph to time the collective alone, but not to run it or to share its links.
AlgorithmGraph extrapolated_graph(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                  Algorithm algorithm);
// The same for the phases of a hierarchical collective.
AlgorithmGraph extrapolated_nodes(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op);
AlgorithmGraph extrapolated_rails(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op);

}  // namespace hopcast::cost_models
