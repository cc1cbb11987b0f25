// NCCL's version and environment, from the cluster file.
#pragma once

#include <array>
#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/cost_models/collectives/choice.hpp"
#include "hopcast/input/object.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::cost_models {

// The farthest reach at which something is allowed; none for nowhere.
using Level = std::optional<topology::Reach>;

// From this version NCCL takes a list of algorithms for each operation. It also fails on a list that it cannot parse,
// or that leaves a call no algorithm.
inline constexpr int kStrictNcclVersion = 22400;

struct NcclSettings {
  int version = 22809;  // 2.28.9
  // By operation; a set bit rules a choice out.
  std::array<std::bitset<kAlgorithmNames.size()>, traces::kCollectiveOpNames.size()> banned_algorithms;
  std::array<std::bitset<kProtocolNames.size()>, traces::kCollectiveOpNames.size()> banned_protocols;
  bool protocols_given = false;  // for any operation
  int min_channels = 1;
  int max_channels = 64;
  sim::Bytes buffer = sim::mebibytes(4);
  std::optional<Level> p2p_level;  // NCCL's own rule unless given
  std::optional<Level> gdr_level;
  bool shm = true;
  bool pxn = true;
  bool cross_nic = true;
  bool nvls = true;
  bool collnet = false;
  bool multi_node_nvlink = true;
  bool rdma = true;
  int most_nics = 1 << 20;  // of each node that NCCL may use; by default more than any has
  int queue_pairs = 1;
  int channels_per_net_peer = 0;  // NCCL's own rule if zero
  std::optional<sim::Bytes> net_chunk;
  std::vector<std::string> warnings;
  // The operations for which NCCL_PROTO takes the place of NCCL's own rule of what is safe.
  std::bitset<traces::kCollectiveOpNames.size()> protocols_given_for;
  std::optional<bool> gdr_reads;  // NCCL's own rule unless given
  bool gdr_over_c2c = true;
  bool network_within_node = true;  // where NCCL expects the NICs to be faster than the GPUs' own path
  bool forces_sockets = false;
  int socket_interfaces = 0;  // that NCCL_SOCKET_IFNAME names; zero if it is not given
  int socket_threads = 0;     // helpers for each connection
  int sockets_per_thread = 1;
  bool shrinks_tree_chunks = false;  // with Simple, as NCCL did before 2.20 and RCCL still does
  std::vector<std::string> ignored_keys;
  // By key, the values that NCCL would refuse as they are written, as it would accept them.
  std::map<std::string, std::string> respelled;
};

// What the file leaves out is as in `settings`.
NcclSettings read_nccl_settings(const input::Object& cluster_file, NcclSettings settings = {});

// The cluster's file, with the settings that its machine is taken to be run with.
input::Object with_assumed_settings(const topology::Cluster& cluster);

// Those of the cluster's file, with what follows from its machine and from the library of its GPUs' maker.
NcclSettings settings_on(const topology::Cluster& cluster);

// The fabric's own, unless the settings turn RDMA off.
topology::Network network_in_use(const topology::Cluster& cluster, const NcclSettings& settings);

}  // namespace hopcast::cost_models
