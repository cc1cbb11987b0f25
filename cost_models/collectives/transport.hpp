// How NCCL connects two GPUs. The rules are those of NCCL 2.30.7, src/graph/paths.cc and src/transport.cc.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "hopcast/cost_models/links/paths.hpp"
#include "hopcast/cost_models/platform.hpp"

namespace hopcast::cost_models {

// From the fastest. `nvls` is a reduction or multicast in the NVSwitch.
enum class Transport { nvlink, nvls, pcie, shm, network };

struct TransportPath {
  Transport transport = Transport::nvlink;
  Path path;
  Rank proxy = -1;  // of a network connection: the GPU whose thread posts its messages
};

// A GPU and the NICs that it stripes a connection over.
struct Gateway {
  Rank gpu = 0;
  std::vector<int> nics;
};

bool uses_nvlink(const Platform& platform, const topology::Place& from, const topology::Place& to);
bool uses_gpudirect(const Platform& platform, const topology::Place& gpu, int nic);
topology::Reach reach_to_nic(const topology::Cluster& cluster, const topology::Place& gpu, int nic);
// Those nearest to the GPU that NCCL may use.
std::vector<int> nics_of(const Platform& platform, const topology::Place& gpu);

// The GB/s that the library expects of a route over PCIe and the CPUs.
double planned_gb_s(const Platform& platform, const topology::NodeType& type, const topology::Route& route);

// Whether two GPUs of one node reach each other over the network: because nothing else is allowed, or because the
// library expects that to be faster. It then treats them as two nodes.
bool meet_over_network(const Platform& platform, const topology::Place& from, const topology::Place& to);

// As a kernel that has mapped its peer's memory goes, whatever the library's rules. Empty if the two have no P2P.
std::optional<TransportPath> connect_mapped(const Platform& platform, Rank from, Rank to);

// Within a node or an NVLink domain, of whose GPUs `local_ranks` are in the communicator.
TransportPath connect_locally(const Platform& platform, Rank from, Rank to, int local_ranks);

// From `sender`, over NVLink to the gateway's GPU if that is another (PXN), and across the network.
// For `flow` see Fabric::cross.
TransportPath connect_remotely(const Platform& platform, Rank sender, const Gateway& from, const Gateway& to,
                               std::optional<std::uint64_t> flow);

}  // namespace hopcast::cost_models
