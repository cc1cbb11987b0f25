#include "hopcast/cost_models/links/paths.hpp"

#include <algorithm>

#include "hopcast/cost_models/links/framing.hpp"

namespace hopcast::cost_models {
namespace {

using topology::Hop;
using topology::LinkKind;
using topology::NodeType;
using topology::Place;
using topology::Route;

constexpr double kKernelAccess = 128;
constexpr double kCopyEnginePacket = 256;  // on NVLink
constexpr double kNvlinkRequest = 16;      // one flit
constexpr double kXgmiPacket = 64;         // a cache line of the Infinity Fabric, whoever moves it

// Wire bytes per payload byte, each way, and the time to cross.
struct Crossing {
  double forward = 1;
  double backward = 0;
  sim::Duration latency;
};

double read_request(const topology::Pcie& link, Access access) {
  return access.mover == Mover::kernel ? kKernelAccess : link.max_read_request;
}

Crossing cross_pcie(const LinkConstants& constants, const NodeType& node, const topology::Pcie& link,
                    const Route& route, Access access, bool is_read) {
  const auto is_memory = [&](Hop hop) { return node.link(hop).kind == LinkKind::memory; };
  const bool from_memory = is_memory(route.hops.front());
  const bool is_peer_through_cpu =
      !from_memory && !is_memory(route.hops.back()) && (route.reach >= topology::Reach::host || node.spec().acs);
  double payload = access.mover == Mover::kernel ? kKernelAccess : link.max_payload;
  if (is_peer_through_cpu)
    payload = std::min(payload, constants.peer_payload_bytes[static_cast<int>(node.spec().cpu_vendor)]);
  if (is_read && !from_memory)
    payload = std::min(payload, link.generation >= 5 ? constants.gen5_gpu_reply_bytes : constants.gpu_reply_bytes);
  if (is_read && from_memory) {
    payload = std::min(
        payload, link.completion_boundary > 0 ? link.completion_boundary : constants.reply_bytes[link.generation - 1]);
  }
  const WireBytes wire = is_read ? pcie_read(link, access.message, read_request(link, access), payload)
                                 : pcie_write(link, access.message, payload);
  const sim::Bytes usable = access.message * (1 - constants.dllp_share[link.generation - 1]);
  return {wire.forward / usable, wire.backward / usable, constants.pcie_hop};
}

Crossing cross_nvlink(const LinkConstants& constants, const topology::Gpu& gpu, Access access) {
  const auto generation = static_cast<int>(gpu.generation);
  const bool by_kernel = access.mover == Mover::kernel;
  const WireBytes wire =
      is_amd(gpu.generation)
          ? nvlink_write(access.message, kXgmiPacket, constants.xgmi_header_bytes, constants.xgmi_ack_bytes)
          : nvlink_write(access.message, by_kernel ? kKernelAccess : kCopyEnginePacket,
                         (by_kernel ? constants.kernel_header_bytes : constants.copy_header_bytes)[generation],
                         constants.ack_bytes[generation] + (access.pulls ? kNvlinkRequest : 0));
  return {wire.forward / access.message, wire.backward / access.message, constants.nvlink_hop};
}

Crossing cross(const LinkConstants& constants, const NodeType& node, Hop hop, const Route& route, Access access,
               bool is_read) {
  const topology::Link& link = node.link(hop);
  const auto vendor = static_cast<int>(node.spec().cpu_vendor);
  switch (link.kind) {
    case LinkKind::pcie:
      return cross_pcie(constants, node, link.pcie, route, access, is_read);
    case LinkKind::nvlink:
      return cross_nvlink(constants, node.spec().devices[link.a].gpu, access);
    case LinkKind::c2c:
      return {1 / constants.c2c_share, constants.c2c_ack_share, constants.nvlink_hop};
    case LinkKind::host_bridge:
      if (access.mover == Mover::kernel) return {1, constants.turnaround[vendor]};
      return {1, access.mover == Mover::nic || access.interleaved ? constants.nic_turnaround[vendor] : 0};
    case LinkKind::socket:
      return {1 / (access.mover == Mover::kernel ? constants.kernel_socket_share : constants.socket_share)[vendor], 0,
              constants.socket_hop};
    default:
      return {1 / constants.memory_share};
  }
}

void add_crossing(Path& path, const topology::Cluster& cluster, const Place& node, Hop hop, const Crossing& crossing) {
  if (path.loads.empty()) path.loads.reserve(8);
  path.loads.push_back({cluster.wire(node, hop), crossing.forward});
  if (crossing.backward > 0) path.loads.push_back({cluster.wire(node, hop.reversed()), crossing.backward, 0});
  path.latency += crossing.latency;
}

void add_route(Path& path, const Machine& machine, const Place& node, const Route& route, Access access, bool is_read) {
  const NodeType& type = machine.cluster().type(node);
  for (const Hop hop : route.hops)
    add_crossing(path, machine.cluster(), node, hop, cross(machine.links(), type, hop, route, access, is_read));
}

// Where no switch joins two rails, the sender uses its node's NIC on the receiver's rail. If NVLink leads to a GPU
// that is nearest to that NIC, the data goes there first.
NetworkEnd on_rail(Path& path, const Machine& machine, NetworkEnd from, int rail) {
  const NodeType& type = machine.cluster().type(from.gpu);
  from.nic = rail % type.nic_count();
  const auto is_beside = [&](int gpu) { return std::ranges::count(type.nearest_nics(gpu), from.nic) > 0; };
  if (!from.direct || is_beside(from.gpu.gpu)) return from;
  Place relay = from.gpu;
  for (relay.gpu = 0; relay.gpu < type.gpu_count(); ++relay.gpu) {
    if (!is_beside(relay.gpu) || !has_nvlink(machine.cluster(), from.gpu, relay)) continue;
    add_nvlink(path, machine, from.gpu, relay, kByKernel);
    return {relay, from.nic};
  }
  return from;
}

// From port to port. Only hashing tells one plane from another.
void add_fabric_crossing(Path& path, const Machine& machine, const NetworkEnd& from, const NetworkEnd& to,
                         double per_byte, std::optional<std::uint64_t> flow) {
  const topology::Cluster& cluster = machine.cluster();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  const int planes = fabric.routing == topology::Routing::ecmp ? fabric.planes : 1;
  const auto add_uplink = [&](std::uint32_t uplink) {
    path.loads.push_back({cluster.uplink_wire(uplink), per_byte / planes, 1.0 / planes});
  };
  path.loads.push_back({cluster.port_wire(from.gpu, from.nic, true), per_byte});
  topology::Crossing crossing;
  for (int plane = 0; plane < planes; ++plane) {
    crossing = cluster.fabric().cross({from.gpu.node, from.nic}, {to.gpu.node, to.nic}, flow, plane);
    // The uplinks come in pairs, up and down, from the lowest tier.
    for (int i = 0; i < crossing.uplink_count; i += 2) add_uplink(crossing.uplinks[i]);
    for (int i = crossing.uplink_count - 1; i > 0; i -= 2) add_uplink(crossing.uplinks[i]);
  }
  path.loads.push_back({cluster.port_wire(to.gpu, to.nic, false), per_byte});
  const LinkConstants& constants = machine.links();
  path.latency +=
      constants.network_latency + constants.switch_latency * (crossing.switches - 1) + crossing.between_sites;
}

}  // namespace

void Path::add_strand(const Path& strand, double share) {
  for (const Load& load : strand.loads) loads.push_back({load.resource, load.per_byte * share, load.payload * share});
  latency = std::max(latency, strand.latency);
  cap = std::min(cap, strand.cap / share);
}

void add_write(Path& path, const Machine& machine, const Place& node, const Route& route, Access access) {
  add_route(path, machine, node, route, access, false);
}

// A read waits for its request to arrive, and the reader has only so many tags in flight.
void add_read(Path& path, const Machine& machine, const Place& node, const Route& route, Access access) {
  const sim::Duration before = path.latency;
  add_route(path, machine, node, route, access, true);
  const sim::Duration round_trip = (path.latency - before) * 2;
  path.latency = before + round_trip;
  const topology::Link& link = machine.cluster().type(node).link(route.hops.back());
  if (link.kind != LinkKind::pcie) return;
  sim::Bytes in_flight(link.pcie.tags * read_request(link.pcie, access));
  if (access.mover == Mover::kernel) in_flight = std::min(in_flight, machine.links().kernel_reads);
  path.cap = std::min(path.cap, (in_flight / round_trip).bytes_per_second());
}

void add_upload(Path& path, const Machine& machine, const Place& gpu, topology::DeviceId owner, Access access) {
  const NodeType& type = machine.cluster().type(gpu);
  add_write(path, machine, gpu, type.host_route(type.gpu_device(gpu.gpu), type.memory_of(owner)), access);
}

void add_download(Path& path, const Machine& machine, const Place& gpu, topology::DeviceId owner, Access access) {
  const NodeType& type = machine.cluster().type(gpu);
  add_read(path, machine, gpu, type.host_route(type.memory_of(owner), type.gpu_device(gpu.gpu)), access);
}

bool has_nvlink(const topology::Cluster& cluster, const Place& from, const Place& to) {
  const NodeType& type = cluster.type(from);
  if (!type.spec().nvlink_p2p || !cluster.type(to).spec().nvlink_p2p) return false;
  return from.node == to.node ? !type.nvlink_route(from.gpu, to.gpu).hops.empty()
                              : cluster.domain(from) == cluster.domain(to);
}

void add_nvlink(Path& path, const Machine& machine, const Place& from, const Place& to, Access access) {
  if (from.node == to.node)
    return add_write(path, machine, from, machine.cluster().type(from).nvlink_route(from.gpu, to.gpu), access);
  add_nvswitch_hop(path, machine, from, true, access);
  add_nvswitch_hop(path, machine, to, false, access);
}

void add_nvswitch_hop(Path& path, const Machine& machine, const Place& gpu, bool up, Access access) {
  const NodeType& type = machine.cluster().type(gpu);
  const Hop hop = type.nvswitch_hop(gpu.gpu).value();
  add_crossing(path, machine.cluster(), gpu, up ? hop : hop.reversed(),
               cross_nvlink(machine.links(), type.gpu(gpu.gpu), access));
}

void add_network(Path& path, const Machine& machine, const NetworkEnd& from, const NetworkEnd& to, sim::Bytes message,
                 std::optional<std::uint64_t> flow) {
  const topology::Cluster& cluster = machine.cluster();
  const LinkConstants& constants = machine.links();
  const auto nic = [&](const NetworkEnd& end) { return cluster.type(end.gpu).nic_device(end.nic); };
  const auto memory = [&](const NetworkEnd& end) {
    const NodeType& type = cluster.type(end.gpu);
    return end.direct ? type.gpu_device(end.gpu.gpu) : type.memory_of(nic(end));
  };
  const bool changes_rail = cluster.spec().fabric.cabling == topology::Cabling::rail_only && from.nic != to.nic;
  const NetworkEnd source = changes_rail ? on_rail(path, machine, from, to.nic) : from;
  add_read(path, machine, source.gpu, cluster.type(source.gpu).host_route(memory(source), nic(source)),
           {Mover::nic, message});

  const double per_byte = network_write(message, cluster.spec().fabric.mtu, constants.header_bytes).forward / message /
                          constants.network_share;
  add_fabric_crossing(path, machine, source, to, per_byte, flow);
  path.cap = std::min(path.cap, (message / constants.message_gap).bytes_per_second());

  add_write(path, machine, to.gpu, cluster.type(to.gpu).host_route(nic(to), memory(to)), {Mover::nic, message});
}

double seconds_per_byte(const Machine& machine, const Path& path) {
  double slowest = 0;
  for (const Load& load : path.loads) slowest = std::max(slowest, load.per_byte / machine.capacity(load.resource));
  return slowest;
}

sim::Demand demand_of(const Path& path) {
  std::vector<sim::Use> uses;
  uses.reserve(path.loads.size());
  for (const Load& load : path.loads) uses.push_back({load.resource, load.per_byte});
  return {.uses = sim::merged(std::move(uses)), .cap = path.cap};
}

}  // namespace hopcast::cost_models
