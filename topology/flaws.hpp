// GPUs and links that fall short of their kind.
#pragma once

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

// From a cluster file's "slow_gpus" and "degraded_links".
Flaws read_flaws(const input::Object& file, const Cluster& cluster);

}  // namespace hopcast::topology
