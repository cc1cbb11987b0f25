#include "hopcast/cost_models/collectives/transport.hpp"

#include <algorithm>

namespace hopcast::cost_models {
namespace {

using topology::NodeType;
using topology::Place;
using topology::Reach;

bool within(const Level& level, Reach reach) { return level && reach <= *level; }

// PCIe P2P stops at the CPU, except on AMD hosts: always before 2.22, and since then for two GPUs.
Level p2p_level(const Platform& platform, const NodeType& type, int local_ranks) {
  const bool crosses_cpu = type.spec().cpu_vendor == topology::CpuVendor::amd &&
                           (local_ranks <= 2 || platform.library().settings().version < 22200);
  return platform.library().settings().p2p_level.value_or(crosses_cpu ? Reach::socket_link : Reach::pcie_switch);
}

// NVB: over NVLink by way of one other GPU.
bool add_relayed_nvlink(Path& path, const Platform& platform, const Place& from, const Place& to) {
  Place relay = from;
  for (relay.gpu = 0; relay.gpu < platform.cluster().type(from).gpu_count(); ++relay.gpu) {
    if (!uses_nvlink(platform, from, relay) || !uses_nvlink(platform, relay, to)) continue;
    add_nvlink(path, platform.machine(), from, relay, kByKernel);
    add_nvlink(path, platform.machine(), relay, to, kByKernel);
    return true;
  }
  return false;
}

Path network_strand(const Platform& platform, const Place& sender, const NetworkEnd& from, const NetworkEnd& to,
                    std::optional<std::uint64_t> flow) {
  const Machine& machine = platform.machine();
  const auto nic = [&](const NetworkEnd& end) { return platform.cluster().type(end.gpu).nic_device(end.nic); };
  Path path;
  path.loads.reserve(16);
  if (!from.direct) {
    add_upload(path, machine, sender, nic(from), kByKernel);
  } else if (sender.node != from.gpu.node || sender.gpu != from.gpu.gpu) {
    add_nvlink(path, machine, sender, from.gpu, kByKernel);
  }
  add_network(path, machine, from, to, platform.library().settings().buffer / 8, flow);
  if (!to.direct) add_download(path, machine, to.gpu, nic(to), kByKernel);
  return path;
}

}  // namespace

bool uses_nvlink(const Platform& platform, const Place& from, const Place& to) {
  return has_nvlink(platform.cluster(), from, to) &&
         within(platform.library().settings().p2p_level.value_or(Reach::nvlink), Reach::nvlink) &&
         (from.node == to.node || platform.library().settings().multi_node_nvlink);
}

Reach reach_to_nic(const topology::Cluster& cluster, const Place& gpu, int nic) {
  const NodeType& type = cluster.type(gpu);
  const topology::Route& route = type.host_route(type.gpu_device(gpu.gpu), type.nic_device(nic));
  // NCCL ranks a NIC on the GPU's own Grace CPU (P2C) with those on its switch.
  const bool is_p2c = route.reach == Reach::host && type.link(route.hops[0]).kind == topology::LinkKind::c2c;
  return is_p2c ? Reach::pcie_switch : route.reach;
}

bool uses_gpudirect(const Platform& platform, const Place& gpu, int nic) {
  return platform.cluster().type(gpu).spec().gpudirect && platform.machine().network() != topology::Network::tcp &&
         within(platform.library().settings().gdr_level.value_or(Reach::pcie_switch),
                reach_to_nic(platform.cluster(), gpu, nic));
}

std::vector<int> nics_of(const Platform& platform, const Place& gpu) {
  const NodeType& type = platform.cluster().type(gpu);
  if (type.nic_count() == 0)
    throw input::Error("nccl_env", "these settings need the network, but the nodes have no NIC");
  const int usable = platform.library().settings().most_nics;
  std::vector<int> nics = type.nearest_nics(gpu.gpu);
  std::erase_if(nics, [&](int nic) { return nic >= usable; });
  if (nics.empty()) nics = {gpu.gpu % usable};
  return nics;
}

TransportPath connect_locally(const Platform& platform, Rank from, Rank to, int local_ranks) {
  const Machine& machine = platform.machine();
  const Place a = platform.cluster().place(from);
  const Place b = platform.cluster().place(to);
  TransportPath transport_path;
  if (uses_nvlink(platform, a, b)) {
    add_nvlink(transport_path.path, machine, a, b, kByKernel);
    return transport_path;
  }
  if (add_relayed_nvlink(transport_path.path, platform, a, b)) return transport_path;

  const NodeType& type = platform.cluster().type(a);
  const topology::DeviceId receiver = type.gpu_device(b.gpu);
  const topology::Route& route = type.host_route(type.gpu_device(a.gpu), receiver);
  if (type.spec().p2p && within(p2p_level(platform, type, local_ranks), route.reach)) {
    transport_path.transport = Transport::pcie;
    add_write(transport_path.path, machine, a, route, kByKernel);
    return transport_path;
  }
  if (!platform.library().settings().shm)
    return connect_remotely(platform, from, {from, nics_of(platform, a)}, {to, nics_of(platform, b)}, 0);
  // The buffer lies in the receiver's memory.
  transport_path.transport = Transport::shm;
  add_upload(transport_path.path, machine, a, receiver, kByKernel);
  add_download(transport_path.path, machine, b, receiver, kByKernel);
  return transport_path;
}

TransportPath connect_remotely(const Platform& platform, Rank sender, const Gateway& from, const Gateway& to,
                               std::optional<std::uint64_t> flow) {
  const topology::Cluster& cluster = platform.cluster();
  const auto end = [&](const Gateway& gateway, std::size_t index) {
    const Place gpu = cluster.place(gateway.gpu);
    const int nic = gateway.nics[index % gateway.nics.size()];
    return NetworkEnd{gpu, nic, uses_gpudirect(platform, gpu, nic)};
  };
  // Each queue pair is hashed on its own, which matters only to ECMP.
  const bool hashed = flow && cluster.spec().fabric.routing == topology::Routing::ecmp;
  const std::size_t strands =
      std::max(from.nics.size(), to.nics.size()) * (hashed ? platform.library().settings().queue_pairs : 1);
  const auto strand = [&](std::size_t i) {
    return network_strand(platform, cluster.place(sender), end(from, i), end(to, i),
                          flow ? std::optional(*flow * strands + i) : flow);
  };
  if (strands == 1) return {Transport::network, strand(0), from.gpu};
  TransportPath transport_path = {Transport::network, {}, from.gpu};
  for (std::size_t i = 0; i < strands; ++i) transport_path.path.add_strand(strand(i), 1.0 / strands);
  return transport_path;
}

}  // namespace hopcast::cost_models
