// NCCL's version and environment, from the cluster file.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/cost_models/collectives/choice.hpp"
#include "hopcast/input/object.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::cost_models {

// The farthest reach at which something is allowed; none for nowhere.
using Level = std::optional<topology::Reach>;

struct NcclSettings {
  int version = 22809;  // 2.28.9
  // By operation; a set bit rules a choice out.
  std::array<std::bitset<kAlgorithmNames.size()>, traces::kCollectiveOpNames.size()> banned_algorithms;
  std::array<std::bitset<kProtocolNames.size()>, traces::kCollectiveOpNames.size()> banned_protocols;
  bool protocols_given = false;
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
  int most_nics = 1 << 20;
  int queue_pairs = 1;
  int channels_per_net_peer = 0;  // NCCL's own rule if zero
  std::optional<sim::Bytes> net_chunk;
  std::vector<std::string> warnings;
};

NcclSettings read_nccl_settings(const input::Object& cluster_file);

// The fabric's own, unless the settings turn RDMA off.
topology::Network network_in_use(const topology::Cluster& cluster, const NcclSettings& settings);

}  // namespace hopcast::cost_models
