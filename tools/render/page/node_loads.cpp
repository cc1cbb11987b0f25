#include "hopcast/tools/render/page/node_loads.hpp"

#include <algorithm>

namespace hopcast::tools {
namespace {

constexpr std::size_t kMostNodes = 16;

struct NodeLink {
  topology::DeviceId a = 0;
  topology::DeviceId b = 0;
  topology::WireId wire = 0;  // the busier direction
  sim::Duration busy;
};

// The network counts as one more device, after the node's own.
std::vector<NodeLink> node_links(const topology::Cluster& cluster, const topology::Place& place,
                                 const WireTimes& times) {
  const topology::NodeType& type = cluster.type(place);
  const auto busy = [&](topology::WireId wire) { return times.contains(wire) ? times.at(wire) : sim::Duration(); };
  std::vector<NodeLink> links;
  const auto add = [&](topology::DeviceId a, topology::DeviceId b, topology::WireId out, topology::WireId back) {
    const topology::WireId wire = busy(back) > busy(out) ? back : out;
    links.push_back({a, b, wire, busy(wire)});
  };
  for (int link = 0; link < std::ssize(type.spec().links); ++link) {
    add(type.link({link}).a, type.link({link}).b, cluster.wire(place, {link, true}),
        cluster.wire(place, {link, false}));
  }
  for (int nic = 0; nic < type.nic_count() && cluster.node_count() > 1; ++nic) {
    add(type.nic_device(nic), static_cast<int>(type.spec().devices.size()), cluster.port_wire(place, nic, true),
        cluster.port_wire(place, nic, false));
  }
  return links;
}

Json node_json(const topology::Cluster& cluster, const topology::Place& place, const WireTimes& times,
               sim::Duration step) {
  Json devices = Json::array();
  for (const topology::Device& device : cluster.type(place).spec().devices)
    devices.push_back({{"name", device.name}, {"kind", topology::kDeviceKindNames[static_cast<int>(device.kind)]}});
  if (cluster.node_count() > 1 && cluster.type(place).nic_count() > 0)
    devices.push_back({{"name", name_of(cluster.spec().fabric.network)}, {"kind", "network"}});
  Json links = Json::array();
  for (const NodeLink& link : node_links(cluster, place, times)) {
    const topology::Wire wire = cluster.wire(link.wire);
    links.push_back({{"a", link.a},
                     {"b", link.b},
                     {"kind", name_of(wire.kind)},
                     {"gb_s", wire.rate.gigabytes_per_second()},
                     {"utilisation", link.busy / step}});
  }
  return {{"node", place.node}, {"devices", std::move(devices)}, {"links", std::move(links)}};
}

}  // namespace

WireTimes wire_times(const planner::FinishedRun& run) {
  WireTimes simulated;
  for (const cost_models::ResourceLoad& load : run.works.resources().loads(sim::seconds(1)))
    simulated[load.resource] = sim::seconds(load.utilisation);
  WireTimes times;
  for (const auto& [link, stand_in] : run.folding.stand_ins) {
    if (simulated.contains(stand_in)) times[link] = simulated[stand_in];
  }
  return times;
}

Json node_loads(const topology::Cluster& cluster, const WireTimes& times, sim::Duration step) {
  std::vector<std::pair<topology::Place, double>> nodes;  // each with the load of its busiest link
  for (topology::Rank rank = 0; rank < cluster.gpu_count(); rank += cluster.type(cluster.place(rank)).gpu_count()) {
    double peak = 0;
    for (const NodeLink& link : node_links(cluster, cluster.place(rank), times))
      peak = std::max(peak, link.busy / step);
    if (peak > 0 || rank == 0) nodes.emplace_back(cluster.place(rank), peak);
  }
  std::ranges::stable_sort(nodes, std::greater(), [](const auto& node) { return node.second; });
  nodes.resize(std::min(nodes.size(), kMostNodes));
  Json json = Json::array();
  for (const auto& [place, peak] : nodes) json.push_back(node_json(cluster, place, times, step));
  return json;
}

}  // namespace hopcast::tools
