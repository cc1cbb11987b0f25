#include "hopcast/cost_models/collectives/nccl.hpp"

namespace hopcast::cost_models {

Nccl::Nccl(const topology::Cluster& cluster, const Profile& profile)
    : settings_(read_nccl_settings(cluster.spec().nccl)),
      machine_(cluster, profile, settings_.rdma ? cluster.spec().fabric.network : topology::Network::tcp),
      constants_{
          .base_us = profile.get("nccl.base_us", kProtocolNames),
          .nvlink_step_us = profile.get("nccl.nvlink_step_us", kProtocolNames),
          .pcie_step_us = profile.get("nccl.pcie_step_us", kProtocolNames),
          .proxy_us = profile.get("nccl.proxy_us", kProtocolNames),
          .channel_gb_s = profile.get("nccl.channel_gb_s", kProtocolNames),
          .host_channel_gb_s = profile.get("nccl.host_channel_gb_s", kProtocolNames),
          .network_channel_gb_s = profile.get("nccl.network_channel_gb_s", kProtocolNames),
          .latency_scale = profile.get("nccl.latency_scale", topology::kGenerationNames),
          .channel_scale = profile.get("nccl.channel_scale", topology::kGenerationNames),
          .nvls_channel_gb_s = profile.get("nccl.nvls_channel_gb_s", topology::kGenerationNames),
          .nvls_share = profile.get("nccl.nvls_share", topology::kGenerationNames),
          .memory_share = profile.get("kernel.memory_share", topology::kGenerationNames),
          .nvls_step_us = profile.get("nccl.nvls_step_us"),
          .drain_chunks = profile.get("nccl.drain_chunks"),
          .own_copy_exposed = profile.get("nccl.own_copy_exposed"),
          .local_peer_us = profile.get("nccl.local_peer_us"),
          .remote_peer_us = profile.get("nccl.remote_peer_us"),
      } {}

const Rings& Nccl::rings(const LinkCounts& links) const {
  const std::scoped_lock lock(mutex_);
  const auto [known, is_new] = rings_.try_emplace(links);
  if (is_new) known->second = pack_rings(links);
  return known->second;
}

}  // namespace hopcast::cost_models
