#include "hopcast/cost_models/links/machine.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace hopcast::cost_models {
namespace {

constexpr std::array<std::string_view, 4> kGpuResourceNames = {"sending copy engines", "receiving copy engines",
                                                               "driver staging", "proxy thread"};
constexpr int kPerGpu = kGpuResourceNames.size();

// `own` is the fabric's network, which differs from the one in use if a job falls back to sockets.
sim::Duration network_latency(const Profile& profile, topology::Network own, topology::Network in_use) {
  const double ethernet_us = own == topology::Network::roce ? profile.get("network.roce_us") : 0;
  const double fallback_us = in_use != own ? profile.get("network.socket_stack_us") : 0;
  return sim::microseconds(profile.get("network.latency_us", stack_of(own)) + ethernet_us + fallback_us);
}

LinkConstants link_constants(const Profile& profile, topology::Network own, topology::Network network) {
  constexpr std::array<std::string_view, 6> kPcie = {"gen1", "gen2", "gen3", "gen4", "gen5", "gen6"};
  using topology::kCpuVendorNames;
  using topology::kGenerationNames;
  return {
      .dllp_share = profile.get("pcie.dllp_share", kPcie),
      .reply_bytes = profile.get("pcie.reply_bytes", kPcie),
      .peer_payload_bytes = profile.get("pcie.peer_payload_bytes", kCpuVendorNames),
      .socket_share = profile.get("host.socket_share", kCpuVendorNames),
      .turnaround = profile.get("host.turnaround", kCpuVendorNames),
      .copy_header_bytes = profile.get("nvlink.copy_header_bytes", kGenerationNames),
      .kernel_header_bytes = profile.get("nvlink.kernel_header_bytes", kGenerationNames),
      .ack_bytes = profile.get("nvlink.ack_bytes", kGenerationNames),
      .engine_gb_s = profile.get("copy.engine_gb_s", kGenerationNames),
      .gpu_reply_bytes = profile.get("pcie.gpu_reply_bytes"),
      .kernel_reads = sim::kibibytes(profile.get("pcie.kernel_reads_kib")),
      .pcie_hop = sim::microseconds(profile.get("pcie.hop_us")),
      .nvlink_hop = sim::microseconds(profile.get("nvlink.hop_us")),
      .socket_hop = sim::microseconds(profile.get("host.socket_us")),
      .c2c_share = profile.get("c2c.share"),
      .memory_share = profile.get("host.memory_share"),
      .header_bytes = profile.get("network.header_bytes", name_of(network)),
      .network_share = profile.get("network.share", stack_of(network)) *
                       (network == topology::Network::roce ? profile.get("network.roce_share") : 1),
      .network_latency = network_latency(profile, own, network),
      .switch_latency = sim::microseconds(profile.get("network.switch_us", name_of(network))),
      .message_gap = sim::microseconds(profile.get("network.message_us")),
      .socket_rate = sim::gigabytes_per_second(profile.get("network.socket_gb_s")),
      .socket_thread_rate = sim::gigabytes_per_second(profile.get("network.socket_thread_gb_s")),
      .efa_copy_rate = sim::gigabytes_per_second(profile.get("network.efa_copy_gb_s")),
      .xgmi_header_bytes = profile.get("xgmi.header_bytes"),
      .xgmi_ack_bytes = profile.get("xgmi.ack_bytes"),
      .c2c_ack_share = profile.get("c2c.ack_share"),
      .nic_turnaround = profile.get("host.nic_turnaround", kCpuVendorNames),
      .kernel_socket_share = profile.get("host.kernel_socket_share", kCpuVendorNames),
      .gen5_gpu_reply_bytes = profile.get("pcie.gen5_gpu_reply_bytes"),
  };
}

}  // namespace

std::string_view stack_of(topology::Network network) {
  return network == topology::Network::infiniband || network == topology::Network::roce ? "verbs" : name_of(network);
}

Machine::Machine(const topology::Cluster& cluster, const Profile& profile)
    : Machine(cluster, profile, cluster.spec().fabric.network) {}

Machine::Machine(const topology::Cluster& cluster, const Profile& profile, topology::Network network)
    : cluster_(cluster),
      profile_(profile),
      network_(network),
      links_(link_constants(profile, cluster.spec().fabric.network, network)) {}

ResourceId Machine::resource(Rank rank, GpuResource kind) const {
  return cluster_.wire_count() + rank * kPerGpu + static_cast<int>(kind);
}

double Machine::capacity(ResourceId id) const {
  if (id < cluster_.wire_count()) return cluster_.wire(id).rate.bytes_per_second();
  const int index = id - cluster_.wire_count();
  const auto resource = static_cast<GpuResource>(index % kPerGpu);
  if (resource == GpuResource::staging || resource == GpuResource::proxy) return 1;
  return 1e9 * links_.engine_gb_s[static_cast<int>(cluster_.gpu(index / kPerGpu).generation)];
}

std::string_view Machine::kind(ResourceId id) const {
  if (id < cluster_.wire_count()) return link_name(cluster_, cluster_.wire(id).kind);
  return kGpuResourceNames[(id - cluster_.wire_count()) % kPerGpu];
}

std::string Machine::name(ResourceId id) const {
  if (id < cluster_.wire_count()) return fmt::format("{} {}", kind(id), cluster_.wire_name(id));
  return fmt::format("{} of gpu{}", kind(id), (id - cluster_.wire_count()) / kPerGpu);
}

sim::DemandId ResourceMap::add_demand(sim::Demand demand) { return engine_.add_demand(on_engine(std::move(demand))); }

sim::Demand ResourceMap::on_engine(sim::Demand demand) {
  for (sim::Use& use : demand.uses) {
    const auto [known, is_new] = ids_.try_emplace(use.resource);
    if (is_new) known->second = engine_.add_resource(machine_.capacity(use.resource));
    use.resource = known->second;
  }
  return demand;
}

std::vector<ResourceLoad> ResourceMap::loads(sim::Duration span) const {
  const std::vector<double> carried = engine_.carried();
  std::vector<ResourceLoad> loads;
  loads.reserve(ids_.size());
  for (const auto& [resource, id] : ids_) loads.push_back({resource, sim::Bytes(carried[id])});
  return busiest_wires(machine_, std::move(loads), span);
}

std::vector<ResourceLoad> busiest_wires(const Machine& machine, std::vector<ResourceLoad> loads, sim::Duration span) {
  std::erase_if(loads, [&](const ResourceLoad& load) {
    return load.resource >= machine.cluster().wire_count() || load.carried == sim::Bytes();
  });
  for (ResourceLoad& load : loads)
    load.utilisation = load.carried.count() / machine.capacity(load.resource) / span.seconds();
  // Loads that differ only by rounding are listed in the order of their wires.
  std::ranges::sort(loads, {}, [](const ResourceLoad& load) {
    return std::pair(-static_cast<float>(load.utilisation), load.resource);
  });
  return loads;
}

}  // namespace hopcast::cost_models
