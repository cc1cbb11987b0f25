// NCCL on one machine: its settings and its constants.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "hopcast/cost_models/collectives/ring_search.hpp"
#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::cost_models {

using ByProtocol = std::array<double, kProtocolNames.size()>;

// Looked up once. data/constants.json says what each means.
struct NcclConstants {
  ByProtocol base_us;
  ByProtocol nvlink_step_us;
  ByProtocol pcie_step_us;
  ByProtocol tree_step_share;
  ByProtocol proxy_us;
  ByProtocol channel_gb_s;
  ByProtocol host_channel_gb_s;
  ByProtocol network_channel_gb_s;
  ByGeneration latency_scale;
  ByGeneration channel_scale;
  ByGeneration nvls_channel_gb_s;
  ByGeneration nvls_share;
  ByGeneration memory_share;
  ByGeneration gather_copy_exposed;
  ByGeneration drain_scale;
  double flush_us;
  double ll128_pack_us;
  double nvls_step_us;
  double drain_chunks;
  double nvls_drain_chunks;
  double channel_drift;
  double eager_bytes;
  double send_drain_chunks;
  double send_chunk_us;
  double proxy_message_us;

  double local_peer_us;
  double remote_peer_us;
};

// Refers to the cluster and the profile, which must outlive it. Safe to share between threads.
class Nccl {
 public:
  Nccl(const topology::Cluster& cluster, const Profile& profile);

  const Machine& machine() const { return machine_; }
  const topology::Cluster& cluster() const { return machine_.cluster(); }
  const NcclSettings& settings() const { return settings_; }
  const NcclConstants& constants() const { return constants_; }

  // pack_rings, remembered, since every node of a type asks the same.
  const Rings& rings(const LinkCounts& links) const;

 private:
  NcclSettings settings_;
  Machine machine_;
  NcclConstants constants_;
  mutable std::mutex mutex_;
  mutable std::map<LinkCounts, Rings> rings_;
};

}  // namespace hopcast::cost_models
