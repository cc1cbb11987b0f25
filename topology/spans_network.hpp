#pragma once

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

// Whether its GPUs are in more than one node or NVLink domain, so that a collective over them all uses the NICs.
inline bool spans_network(const Cluster& cluster) { return cluster.domain(cluster.place(cluster.gpu_count() - 1)) > 0; }

}  // namespace hopcast::topology
