// GPUs and links that fall short of their kind.
#pragma once

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

// As shares of the usual.
inline constexpr input::Range kFlawedSpeeds = {1e-3, 1};

// "gpu5" or "5". This and wires_named throw input::Error at `where` for any other name.
Rank gpu_named(std::string_view name, const Cluster& cluster, const std::string& where);
// "node3/gpu0/nvswitch" for the link between two devices, and "node3/nic0" for a port. Node 0 may be left out.
std::array<WireId, 2> wires_named(const std::string& name, const Cluster& cluster, const std::string& where);

// From a cluster file's "slow_gpus" and "degraded_links".
Flaws read_flaws(const input::Object& file, const Cluster& cluster);

}  // namespace hopcast::topology
