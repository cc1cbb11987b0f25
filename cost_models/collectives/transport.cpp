#include "hopcast/cost_models/collectives/transport.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

using topology::NodeType;
using topology::Place;
using topology::Reach;

bool within(const Level& level, Reach reach) { return level && reach <= *level; }

// PCIe P2P stops at the CPU, except on AMD hosts: always before 2.23, and since then for two GPUs.
Level p2p_level(const Platform& platform, const NodeType& type, int local_ranks) {
  const bool crosses_cpu = type.spec().cpu_vendor == topology::CpuVendor::amd &&
                           (local_ranks <= 2 || platform.library().settings().version < 22300);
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

bool is_on_grace(const NodeType& type, const topology::Route& route) {
  return route.reach == Reach::host && type.link(route.hops[0]).kind == topology::LinkKind::c2c;
}

// Before Ampere, a NIC's reads of a GPU suffer from the GPU's other PCIe traffic. So NCCL stages what it sends, unless
// the GPU is alone or has NVLink.
bool sends_directly(const Platform& platform, const Place& gpu) {
  const NodeType& type = platform.cluster().type(gpu);
  const bool has_quiet_link = type.gpu_count() == 1 || std::ranges::count(type.spec().links, topology::LinkKind::nvlink,
                                                                          &topology::Link::kind) > 0;
  return platform.library().settings().gdr_reads.value_or(compute_capability(type.gpu(gpu.gpu).generation) >= 80 ||
                                                          has_quiet_link);
}

// What the library expects of a NIC on the GPU's own PCIe switch. Zero if it has none that it can use directly.
double planned_nic_gb_s(const Platform& platform, const Place& gpu) {
  const NodeType& type = platform.cluster().type(gpu);
  if (type.nic_count() == 0) return 0;
  const int nic = nics_of(platform, gpu)[0];
  const topology::Route& route = type.host_route(type.gpu_device(gpu.gpu), type.nic_device(nic));
  if (route.reach > Reach::pcie_switch || !uses_gpudirect(platform, gpu, nic)) return 0;
  return std::min(planned_gb_s(platform, type, route), type.nic_rate(nic).gigabytes_per_second());
}

// The CPU copies whatever a socket carries, at both ends. One thread does so for all a GPU's connections, unless each
// has helpers. EFA without RDMA into the GPU has the receiver's thread copy it out of the NIC's buffers.
void add_proxy_work(Path& path, const Platform& platform, Rank sender, Rank receiver, bool is_staged) {
  const Machine& machine = platform.machine();
  const auto add = [&](Rank rank, sim::Bandwidth rate) {
    path.loads.push_back({machine.resource(rank, GpuResource::proxy), 1 / rate.bytes_per_second(), 0});
  };
  if (machine.network() == topology::Network::efa && is_staged) add(receiver, machine.links().efa_copy_rate);
  if (machine.network() != topology::Network::tcp) return;
  // Sending and receiving each get their own helpers.
  const int threads = std::max(1, 2 * platform.library().settings().socket_threads);
  for (const Rank rank : {sender, receiver}) add(rank, machine.links().socket_thread_rate * threads);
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
  // A message is one of the eight slots of a channel's buffer.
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
  return is_on_grace(type, route) ? Reach::pcie_switch : route.reach;
}

bool uses_gpudirect(const Platform& platform, const Place& gpu, int nic) {
  const NodeType& type = platform.cluster().type(gpu);
  const NcclSettings& settings = platform.library().settings();
  if (!type.spec().gpudirect || platform.machine().network() == topology::Network::tcp) return false;
  if (!settings.gdr_level && !settings.gdr_over_c2c &&
      is_on_grace(type, type.host_route(type.gpu_device(gpu.gpu), type.nic_device(nic))))
    return false;
  return within(settings.gdr_level.value_or(Reach::pcie_switch), reach_to_nic(platform.cluster(), gpu, nic));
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

double planned_gb_s(const Platform& platform, const NodeType& type, const topology::Route& route) {
  constexpr double kGen3LaneGbS = 0.75;
  const TunerTables& tables = platform.library().tables();
  const CpuTuning& cpu = tables.cpus.at(std::string(name_of(type.spec().cpu_vendor)));
  double rate = sim::kUnlimited;
  int generation = 3;
  for (const topology::Hop hop : route.hops) {
    const topology::Link& link = type.link(hop);
    if (link.kind != topology::LinkKind::pcie) continue;
    generation = link.pcie.generation;
    rate = std::min(rate, std::ldexp(kGen3LaneGbS, generation - 3) * link.pcie.lanes);
  }
  if (route.reach >= Reach::host) rate /= cpu.host_slowdown;
  if (route.reach < Reach::socket_link) return rate;
  if (const auto family = tables.socket_gb_s.find(type.spec().cpu); family != tables.socket_gb_s.end())
    return std::min(rate, family->second);
  return std::min(rate, generation >= 5 ? cpu.gen5_socket_gb_s : cpu.socket_gb_s);
}

bool meet_over_network(const Platform& platform, const Place& from, const Place& to) {
  if (uses_nvlink(platform, from, to)) return false;
  if (Path relayed; add_relayed_nvlink(relayed, platform, from, to)) return false;
  const NodeType& type = platform.cluster().type(from);
  const NcclSettings& settings = platform.library().settings();
  const topology::Route& route = type.host_route(type.gpu_device(from.gpu), type.gpu_device(to.gpu));
  const bool has_p2p =
      type.has_pcie_p2p(from.gpu, to.gpu) && within(p2p_level(platform, type, type.gpu_count()), route.reach);
  if (!has_p2p && !settings.shm) return true;
  // A lone node has its usual machine's NICs in its description, but may well have none.
  if (!settings.network_within_node || platform.cluster().node_count() == 1) return false;
  return std::min(planned_nic_gb_s(platform, from), planned_nic_gb_s(platform, to)) >
         planned_gb_s(platform, type, route);
}

std::optional<TransportPath> connect_mapped(const Platform& platform, Rank from, Rank to) {
  const Place a = platform.cluster().place(from);
  const Place b = platform.cluster().place(to);
  const NodeType& type = platform.cluster().type(a);
  TransportPath transport_path;
  if (has_nvlink(platform.cluster(), a, b)) {
    add_nvlink(transport_path.path, platform.machine(), a, b, kByKernel);
    return transport_path;
  }
  if (a.node != b.node || !type.has_pcie_p2p(a.gpu, b.gpu)) return std::nullopt;
  transport_path.transport = Transport::pcie;
  add_write(transport_path.path, platform.machine(), a, type.host_route(type.gpu_device(a.gpu), type.gpu_device(b.gpu)),
            kByKernel);
  return transport_path;
}

TransportPath connect_locally(const Platform& platform, Rank from, Rank to, int local_ranks) {
  const Machine& machine = platform.machine();
  const Place a = platform.cluster().place(from);
  const Place b = platform.cluster().place(to);
  TransportPath transport_path;
  if (uses_nvlink(platform, a, b)) {
    // On the A100 alone, the receiver reads from the sender's buffer.
    const bool pulls = platform.cluster().gpu(from).generation == topology::Generation::ampere;
    add_nvlink(transport_path.path, machine, a, b, {.mover = Mover::kernel, .pulls = pulls});
    return transport_path;
  }
  if (add_relayed_nvlink(transport_path.path, platform, a, b)) return transport_path;

  const NodeType& type = platform.cluster().type(a);
  const topology::DeviceId receiver = type.gpu_device(b.gpu);
  const topology::Route& route = type.host_route(type.gpu_device(a.gpu), receiver);
  if (type.has_pcie_p2p(a.gpu, b.gpu) && within(p2p_level(platform, type, local_ranks), route.reach)) {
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
    NetworkEnd source = end(from, i);
    source.direct = source.direct && sends_directly(platform, source.gpu);
    const NetworkEnd target = end(to, i);
    Path path = network_strand(platform, cluster.place(sender), source, target,
                               flow ? std::optional(*flow * strands + i) : flow);
    add_proxy_work(path, platform, from.gpu, to.gpu, !cluster.type(target.gpu).spec().gpudirect);
    return path;
  };
  if (strands == 1) return {Transport::network, strand(0), from.gpu};
  TransportPath transport_path = {Transport::network, {}, from.gpu};
  for (std::size_t i = 0; i < strands; ++i) transport_path.path.add_strand(strand(i), 1.0 / strands);
  return transport_path;
}

}  // namespace hopcast::cost_models
