#include "hopcast/cost_models/collectives/transport.hpp"

#include <algorithm>

namespace hopcast::cost_models {
namespace {

using topology::NodeType;
using topology::Place;
using topology::Reach;

bool within(const Level& level, Reach reach) { return level && reach <= *level; }

// PCIe P2P stops at the CPU, except on AMD hosts: always before 2.22, and since then for two GPUs.
Level p2p_level(const Nccl& nccl, const NodeType& type, int local_ranks) {
  const bool crosses_cpu =
      type.spec().cpu_vendor == topology::CpuVendor::amd && (local_ranks <= 2 || nccl.settings().version < 22200);
  return nccl.settings().p2p_level.value_or(crosses_cpu ? Reach::socket_link : Reach::pcie_switch);
}

// NVB: over NVLink by way of one other GPU.
bool add_relayed_nvlink(Path& path, const Nccl& nccl, const Place& from, const Place& to) {
  Place relay = from;
  for (relay.gpu = 0; relay.gpu < nccl.cluster().type(from).gpu_count(); ++relay.gpu) {
    if (!uses_nvlink(nccl, from, relay) || !uses_nvlink(nccl, relay, to)) continue;
    add_nvlink(path, nccl.machine(), from, relay, kByKernel);
    add_nvlink(path, nccl.machine(), relay, to, kByKernel);
    return true;
  }
  return false;
}

Path network_strand(const Nccl& nccl, const Place& sender, const NetworkEnd& from, const NetworkEnd& to,
                    std::optional<std::uint64_t> flow) {
  const Machine& machine = nccl.machine();
  const auto nic = [&](const NetworkEnd& end) { return nccl.cluster().type(end.gpu).nic_device(end.nic); };
  Path path;
  path.loads.reserve(16);
  if (!from.direct) {
    add_upload(path, machine, sender, nic(from), kByKernel);
  } else if (sender.node != from.gpu.node || sender.gpu != from.gpu.gpu) {
    add_nvlink(path, machine, sender, from.gpu, kByKernel);
  }
  add_network(path, machine, from, to, nccl.settings().buffer / 8, flow);
  if (!to.direct) add_download(path, machine, to.gpu, nic(to), kByKernel);
  return path;
}

}  // namespace

bool uses_nvlink(const Nccl& nccl, const Place& from, const Place& to) {
  return has_nvlink(nccl.cluster(), from, to) &&
         within(nccl.settings().p2p_level.value_or(Reach::nvlink), Reach::nvlink) &&
         (from.node == to.node || nccl.settings().multi_node_nvlink);
}

Reach reach_to_nic(const topology::Cluster& cluster, const Place& gpu, int nic) {
  const NodeType& type = cluster.type(gpu);
  const topology::Route& route = type.host_route(type.gpu_device(gpu.gpu), type.nic_device(nic));
  // NCCL ranks a NIC on the GPU's own Grace CPU (P2C) with those on its switch.
  const bool is_p2c = route.reach == Reach::host && type.link(route.hops[0]).kind == topology::LinkKind::c2c;
  return is_p2c ? Reach::pcie_switch : route.reach;
}

bool uses_gpudirect(const Nccl& nccl, const Place& gpu, int nic) {
  return nccl.cluster().type(gpu).spec().gpudirect && nccl.machine().network() != topology::Network::tcp &&
         within(nccl.settings().gdr_level.value_or(Reach::pcie_switch), reach_to_nic(nccl.cluster(), gpu, nic));
}

std::vector<int> nics_of(const Nccl& nccl, const Place& gpu) {
  const NodeType& type = nccl.cluster().type(gpu);
  if (type.nic_count() == 0)
    throw input::Error("nccl_env", "these settings need the network, but the nodes have no NIC");
  const int usable = nccl.settings().most_nics;
  std::vector<int> nics = type.nearest_nics(gpu.gpu);
  std::erase_if(nics, [&](int nic) { return nic >= usable; });
  if (nics.empty()) nics = {gpu.gpu % usable};
  return nics;
}

TransportPath connect_locally(const Nccl& nccl, Rank from, Rank to, int local_ranks) {
  const Machine& machine = nccl.machine();
  const Place a = nccl.cluster().place(from);
  const Place b = nccl.cluster().place(to);
  TransportPath transport_path;
  if (uses_nvlink(nccl, a, b)) {
    add_nvlink(transport_path.path, machine, a, b, kByKernel);
    return transport_path;
  }
  if (add_relayed_nvlink(transport_path.path, nccl, a, b)) return transport_path;

  const NodeType& type = nccl.cluster().type(a);
  const topology::DeviceId receiver = type.gpu_device(b.gpu);
  const topology::Route& route = type.host_route(type.gpu_device(a.gpu), receiver);
  if (type.spec().p2p && within(p2p_level(nccl, type, local_ranks), route.reach)) {
    transport_path.transport = Transport::pcie;
    add_write(transport_path.path, machine, a, route, kByKernel);
    return transport_path;
  }
  if (!nccl.settings().shm) return connect_remotely(nccl, from, {from, nics_of(nccl, a)}, {to, nics_of(nccl, b)}, 0);
  // The buffer lies in the receiver's memory.
  transport_path.transport = Transport::shm;
  add_upload(transport_path.path, machine, a, receiver, kByKernel);
  add_download(transport_path.path, machine, b, receiver, kByKernel);
  return transport_path;
}

TransportPath connect_remotely(const Nccl& nccl, Rank sender, const Gateway& from, const Gateway& to,
                               std::optional<std::uint64_t> flow) {
  const topology::Cluster& cluster = nccl.cluster();
  const auto end = [&](const Gateway& gateway, std::size_t index) {
    const Place gpu = cluster.place(gateway.gpu);
    const int nic = gateway.nics[index % gateway.nics.size()];
    return NetworkEnd{gpu, nic, uses_gpudirect(nccl, gpu, nic)};
  };
  // Each queue pair is hashed on its own, which matters only to ECMP.
  const bool hashed = flow && cluster.spec().fabric.routing == topology::Routing::ecmp;
  const std::size_t strands = std::max(from.nics.size(), to.nics.size()) * (hashed ? nccl.settings().queue_pairs : 1);
  const auto strand = [&](std::size_t i) {
    return network_strand(nccl, cluster.place(sender), end(from, i), end(to, i),
                          flow ? std::optional(*flow * strands + i) : flow);
  };
  if (strands == 1) return {Transport::network, strand(0), from.gpu};
  TransportPath transport_path = {Transport::network, {}, from.gpu};
  for (std::size_t i = 0; i < strands; ++i) transport_path.path.add_strand(strand(i), 1.0 / strands);
  return transport_path;
}

}  // namespace hopcast::cost_models
