// A cluster in one line, as answers begin with it.
#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "hopcast/topology/cluster.hpp"
#include "hopcast/topology/spans_network.hpp"

namespace hopcast::topology {
namespace {

// "PCIe gen4 x16", or from the slowest of the GPUs' links to the fastest.
std::string describe_slots(const NodeType& type) {
  std::vector<Link> slots;
  for (int gpu = 0; gpu < type.gpu_count(); ++gpu) {
    const DeviceId device = type.gpu_device(gpu);
    slots.push_back(type.link(type.host_route(device, type.memory_of(device)).hops[0]));
  }
  const auto [slowest, fastest] = std::ranges::minmax(slots, {}, &Link::rate);
  if (slowest.kind != LinkKind::pcie) return "C2C";
  return "PCIe " + to_string(slowest.pcie) + (slowest.rate == fastest.rate ? "" : " to " + to_string(fastest.pcie));
}

// Whether NVLinks lead from the first GPU to every other, directly or by way of one more.
bool is_meshed(const NodeType& type) {
  const auto are_linked = [&](int a, int b) { return a == b || !type.nvlink_route(a, b).hops.empty(); };
  for (int gpu = 1; gpu < type.gpu_count(); ++gpu) {
    int relay = 0;
    while (relay < type.gpu_count() && !(are_linked(0, relay) && are_linked(relay, gpu))) ++relay;
    if (relay == type.gpu_count()) return false;
  }
  return true;
}

std::string describe_interconnect(const NodeType& type) {
  const bool has_nvlink =
      type.spec().nvlink_p2p && std::ranges::count(type.spec().links, LinkKind::nvlink, &Link::kind) > 0;
  if (has_nvlink && type.nvswitch_hop(0)) return " on NVSwitch";
  if (type.gpu_count() == 1) return "";
  const Generation generation = type.gpu(0).generation;
  if (has_nvlink && is_meshed(type)) return is_amd(generation) ? " on an xGMI mesh" : " on direct NVLink";
  return fmt::format(" on {}{}{}", has_nvlink ? fmt::format("{} bridges and ", peer_link_name(generation)) : "",
                     describe_slots(type), type.has_pcie_p2p() ? "" : " without P2P");
}

std::string describe_gpus(const NodeType& type) {
  std::map<std::string, int> counts;
  for (int gpu = 0; gpu < type.gpu_count(); ++gpu) ++counts[input::printable(type.gpu(gpu).name)];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} {}", count, name));
  return fmt::format("{}", fmt::join(parts, " and "));
}

void add_fabric(std::vector<std::string>& parts, const FabricSpec& fabric, int nodes) {
  const double ratio = can_fill_uplinks(fabric, nodes) ? fabric.oversubscription : 1;
  parts.push_back(fmt::format("{}{}", name_of(fabric.cabling), ratio > 1 ? fmt::format(" {:g}:1", ratio) : ""));
  if (fabric.planes > 1) parts.push_back(fmt::format("{} planes", fabric.planes));
  if (fabric.routing == Routing::ecmp) {
    parts.emplace_back("flows hashed by ECMP");
  } else if (fabric.network == Network::roce) {
    parts.emplace_back("flows spread evenly");
  }
  if (fabric.nodes_per_pod == 0 || fabric.nodes_per_pod >= nodes) return;
  const int groups = (nodes + fabric.nodes_per_pod - 1) / fabric.nodes_per_pod;
  if (fabric.has_sites()) {
    parts.push_back(fmt::format("{} sites joined by {:g} Gb/s with a round trip of {}", groups,
                                8 * fabric.site_rate.gigabytes_per_second(), to_string(fabric.site_round_trip)));
  } else if (fabric.pod_oversubscription > 1) {
    parts.push_back(fmt::format("{} pods at {:g}:1", groups, fabric.pod_oversubscription));
  }
}

}  // namespace

std::string_view link_name(const Cluster& cluster, LinkKind kind) {
  return kind == LinkKind::nvlink ? peer_link_name(cluster.type({}).gpu(0).generation) : name_of(kind);
}

std::string describe(const Cluster& cluster) {
  const ClusterSpec& spec = cluster.spec();
  const bool networked = spans_network(cluster);
  std::vector<std::string> parts;
  for (const auto& [type, count] : spec.groups) {
    const std::string nodes =
        cluster.node_count() == 1 ? "" : fmt::format("{} node{} of ", count, count == 1 ? "" : "s");
    parts.push_back(nodes + describe_gpus(type) + describe_interconnect(type));
    if (networked && type.nic_count() > 0) {
      parts.push_back(fmt::format("{} x {:g} Gb/s {}", type.nic_count(), 8 * type.nic_rate(0).gigabytes_per_second(),
                                  name_of(spec.fabric.network)));
    }
  }
  if (cluster.node_count() > 1 && spec.nvlink_domain > 0)
    parts.push_back(fmt::format("NVLink domains of {}", spec.nvlink_domain));
  if (networked) add_fabric(parts, spec.fabric, cluster.node_count());
  const auto add_count = [&](std::size_t count, std::string_view noun) {
    if (count > 0) parts.push_back(fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s"));
  };
  add_count(cluster.flaws().gpu_speeds.size(), "slow GPU");
  add_count(cluster.flaws().links, "degraded link");
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace hopcast::topology
