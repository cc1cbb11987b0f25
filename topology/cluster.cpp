#include "hopcast/topology/cluster.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace hopcast::topology {
namespace {

int link_wires(const NodeType& type) { return 2 * static_cast<int>(type.spec().links.size()); }
int node_wires(const NodeType& type) { return link_wires(type) + 2 * type.nic_count(); }

// The switches are sized for the best-equipped node.
Fabric fabric_of(const ClusterSpec& spec) {
  int nodes = 0;
  int nics = 0;
  sim::Bandwidth rate;
  for (const NodeGroup& group : spec.groups) {
    nodes += group.count;
    nics = std::max(nics, group.type.nic_count());
    for (int nic = 0; nic < group.type.nic_count(); ++nic) rate = std::max(rate, group.type.nic_rate(nic));
  }
  return {spec.fabric, nodes, nics, rate};
}

}  // namespace

Cluster::Cluster(ClusterSpec spec) : spec_(std::move(spec)), starts_(1), fabric_(fabric_of(spec_)) {
  for (const NodeGroup& group : spec_.groups) {
    const Start last = starts_.back();
    starts_.push_back({last.rank + group.count * group.type.gpu_count(), last.node + group.count,
                       last.wire + static_cast<WireId>(group.count) * node_wires(group.type)});
  }
}

Place Cluster::place(Rank rank) const {
  const auto after = std::ranges::upper_bound(starts_, rank, {}, &Start::rank);
  const auto group = static_cast<int>(after - starts_.begin()) - 1;
  const int offset = rank - starts_[group].rank;
  const int gpus = spec_.groups[group].type.gpu_count();
  return {group, starts_[group].node + offset / gpus, offset % gpus};
}

const Gpu& Cluster::gpu(Rank rank) const {
  const Place at = place(rank);
  return type(at).gpu(at.gpu);
}

int Cluster::domain(const Place& place) const {
  if (spec_.nvlink_domain == 0) return place.node;
  const Start& start = starts_[place.group];
  return (start.rank + (place.node - start.node) * type(place).gpu_count()) / spec_.nvlink_domain;
}

WireId Cluster::first_wire(const Place& place) const {
  const Start& start = starts_[place.group];
  return start.wire + static_cast<WireId>(place.node - start.node) * node_wires(type(place));
}

WireId Cluster::wire(const Place& place, Hop hop) const {
  const bool shared = type(place).link(hop).kind == LinkKind::memory;
  return first_wire(place) + 2 * hop.link + (hop.forward || shared ? 0 : 1);
}

WireId Cluster::port_wire(const Place& place, int nic, bool outgoing) const {
  return first_wire(place) + link_wires(type(place)) + 2 * nic + (outgoing ? 0 : 1);
}

Cluster::NodeWire Cluster::locate(WireId id) const {
  const auto group = std::ranges::upper_bound(starts_, id, {}, &Start::wire) - starts_.begin() - 1;
  const NodeType& node_type = spec_.groups[group].type;
  const WireId offset = id - starts_[group].wire;
  const WireId each = node_wires(node_type);
  return {node_type, starts_[group].node + static_cast<int>(offset / each), static_cast<int>(offset % each)};
}

Wire Cluster::wire(WireId id) const {
  if (is_uplink(id)) return {fabric_.kind(id - uplink_wire(0)), fabric_.rate(id - uplink_wire(0))};
  const NodeWire at = locate(id);
  const auto degraded = flaws_.wire_shares.find(id);
  const double share = degraded == flaws_.wire_shares.end() ? 1 : degraded->second;
  if (at.index >= link_wires(at.type))
    return {LinkKind::port, at.type.nic_rate((at.index - link_wires(at.type)) / 2) * share};
  const Link& link = at.type.spec().links[at.index / 2];
  return {link.kind, link.rate * share};
}

WireEnds Cluster::ends(WireId id) const {
  WireEnds ends = {DeviceKind::nic, std::nullopt};
  if (!is_uplink(id)) {
    const NodeWire at = locate(id);
    const NodeSpec& node = at.type.spec();
    if (at.index < link_wires(at.type))
      ends = {node.devices[node.links[at.index / 2].a].kind, node.devices[node.links[at.index / 2].b].kind};
  }
  // Every link has two wires, and the second runs backwards.
  return id % 2 == 0 ? ends : WireEnds{ends.to, ends.from};
}

std::vector<Rank> Cluster::gpus_beside(WireId id) const {
  const NodeWire at = locate(id);
  const Start& start = std::ranges::upper_bound(starts_, id, {}, &Start::wire)[-1];
  const Rank first = start.rank + (at.node - start.node) * at.type.gpu_count();
  const auto is_end = [&](DeviceId device) {
    if (at.index >= link_wires(at.type)) return device == at.type.nic_device((at.index - link_wires(at.type)) / 2);
    const Link& link = at.type.spec().links[at.index / 2];
    return device == link.a || device == link.b;
  };
  const auto is_nic_end = [&](int nic) { return is_end(at.type.nic_device(nic)); };
  std::vector<Rank> beside;
  std::vector<Rank> all;
  for (int gpu = 0; gpu < at.type.gpu_count(); ++gpu) {
    all.push_back(first + gpu);
    if (is_end(at.type.gpu_device(gpu)) || std::ranges::any_of(at.type.nearest_nics(gpu), is_nic_end))
      beside.push_back(first + gpu);
  }
  return beside.empty() ? all : beside;
}

std::string Cluster::wire_name(WireId id) const {
  if (is_uplink(id)) return fabric_.name(id - uplink_wire(0));
  const NodeWire at = locate(id);
  const std::vector<Device>& devices = at.type.spec().devices;
  const std::string prefix = node_count() > 1 ? fmt::format("node{} ", at.node) : "";
  std::string a;
  std::string b = "leaf";
  if (at.index >= link_wires(at.type)) {
    a = devices[at.type.nic_device((at.index - link_wires(at.type)) / 2)].name;
  } else {
    const Link& link = at.type.spec().links[at.index / 2];
    a = devices[link.a].name;
    b = devices[link.b].name;
    if (link.kind == LinkKind::memory) return prefix + a + " <> " + b;
  }
  return prefix + (at.index % 2 == 0 ? a + " > " + b : b + " > " + a);
}

}  // namespace hopcast::topology
