#include "hopcast/topology/node.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/breadth_first_search.hpp>
#include <boost/graph/filtered_graph.hpp>
#include <fmt/core.h>

namespace hopcast::topology {
namespace {

using Graph = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Hop>;
using Edge = Graph::edge_descriptor;

// Traffic starts and ends at these, but never passes through them.
bool is_terminal(const Device& device) {
  return device.kind == DeviceKind::gpu || device.kind == DeviceKind::nic || device.kind == DeviceKind::memory;
}

Graph graph_of(const NodeSpec& spec, bool nvlink) {
  Graph graph(spec.devices.size());
  for (int index = 0; index < static_cast<int>(spec.links.size()); ++index) {
    const Link& link = spec.links[index];
    if ((link.kind == LinkKind::nvlink) != nvlink) continue;
    boost::add_edge(link.a, link.b, Hop{index, true}, graph);
    boost::add_edge(link.b, link.a, Hop{index, false}, graph);
  }
  return graph;
}

// To each device, the route with the fewest hops. It has none if the device cannot be reached.
std::vector<Route> routes_from(const NodeSpec& spec, const Graph& graph, DeviceId source) {
  const std::function<bool(Edge)> passable = [&](Edge edge) {
    const auto from = static_cast<DeviceId>(boost::source(edge, graph));
    return from == source || !is_terminal(spec.devices[from]);
  };
  std::vector<Route> routes(spec.devices.size());
  struct Extend : boost::default_bfs_visitor {
    const NodeSpec& spec;
    std::vector<Route>& routes;

    using View = boost::filtered_graph<Graph, std::function<bool(Edge)>>;
    void tree_edge(Edge edge, const View& view) const {
      Route& route = routes[boost::target(edge, view)] = routes[boost::source(edge, view)];
      route.hops.push_back(view[edge]);
      const LinkKind kind = spec.links[view[edge].link].kind;
      const DeviceKind reached = spec.devices[boost::target(edge, view)].kind;
      const bool in_cpu = reached == DeviceKind::host_bridge || reached == DeviceKind::socket;
      Reach reach = in_cpu ? Reach::host : Reach::pcie_switch;
      if (kind == LinkKind::nvlink) reach = Reach::nvlink;
      if (kind == LinkKind::socket) reach = Reach::socket_link;
      route.reach = std::max(route.reach, reach);
    }
  };
  std::vector<boost::default_color_type> colours(spec.devices.size());
  boost::breadth_first_search(Extend::View(graph, passable), source,
                              boost::visitor(Extend{{}, spec, routes}).color_map(colours.data()));
  return routes;
}

// The part of a route to host memory that lies on PCIe.
std::vector<Hop> up_to_host_bridge(const NodeType& node, DeviceId device) {
  const std::vector<Hop>& hops = node.host_route(device, node.memory_of(device)).hops;
  return {hops.begin(),
          std::find_if(hops.begin(), hops.end(), [&](Hop hop) { return node.link(hop).kind != LinkKind::pcie; })};
}

auto distance(const Route& route) { return std::pair(route.reach, route.hops.size()); }

}  // namespace

NodeType::NodeType(NodeSpec spec, const std::string& where) : spec_(std::move(spec)) {
  for (DeviceId id = 0; id < static_cast<DeviceId>(spec_.devices.size()); ++id) {
    const DeviceKind kind = spec_.devices[id].kind;
    if (kind == DeviceKind::gpu) gpus_.push_back(id);
    if (kind == DeviceKind::nic) nics_.push_back(id);
    if (kind == DeviceKind::memory) memories_.push_back(id);
  }
  if (gpus_.empty()) throw input::Error(where, "the node has no device of kind 'gpu'");
  if (memories_.empty()) throw input::Error(where, "the node has no device of kind 'memory'; link one to each socket");
  find_host_routes(where);
  find_nvlink_routes();
  find_nearest_nics();
}

bool NodeType::has_pcie_p2p(int from, int to) const {
  const bool has_geforce = gpu(from).is_geforce || gpu(to).is_geforce;
  return spec_.p2p && (!has_geforce || gpu(from).name == gpu(to).name);
}

bool NodeType::has_pcie_p2p() const {
  for (int other = 0; other < gpu_count(); ++other) {
    if (!has_pcie_p2p(0, other)) return false;
  }
  return true;
}

std::vector<int> NodeType::own_nics(int gpu) const {
  const std::vector<int>& nearest = nearest_nics_[gpu];
  const std::size_t sharers = std::ranges::count(nearest_nics_, nearest);
  const std::size_t turn = std::count(nearest_nics_.begin(), nearest_nics_.begin() + gpu, nearest);
  std::vector<int> own;
  for (std::size_t index = turn % nearest.size(); index < nearest.size(); index += sharers)
    own.push_back(nearest[index]);
  return own;
}

void NodeType::find_host_routes(const std::string& where) {
  const Graph graph = graph_of(spec_, false);
  std::vector<DeviceId> ends = gpus_;
  ends.insert(ends.end(), nics_.begin(), nics_.end());
  host_routes_.resize(spec_.devices.size());
  memory_of_.resize(spec_.devices.size());
  for (const DeviceId memory : memories_) host_routes_[memory] = routes_from(spec_, graph, memory);
  for (const DeviceId end : ends) {
    host_routes_[end] = routes_from(spec_, graph, end);
    for (const DeviceId memory : memories_) {
      if (!host_route(end, memory).hops.empty()) continue;
      throw input::Error(
          where, fmt::format("'{}' is unreachable from '{}'; link it by PCIe towards a host bridge, and each "
                             "host bridge, memory and other socket to a socket",
                             input::printable(spec_.devices[end].name), input::printable(spec_.devices[memory].name)));
    }
    memory_of_[end] = *std::min_element(memories_.begin(), memories_.end(), [&](DeviceId a, DeviceId b) {
      return distance(host_route(end, a)) < distance(host_route(end, b));
    });
  }
  for (const DeviceId from : ends) {
    for (const DeviceId to : ends) {
      Route& route = host_routes_[from][to];
      if (from != to && route.hops.empty()) {
        throw input::Error(
            where, fmt::format("'{}' is unreachable from '{}'; link their sockets",
                               input::printable(spec_.devices[to].name), input::printable(spec_.devices[from].name)));
      }
      // The reach stays as it is: software sees the wiring, not the detour.
      if (!spec_.acs || route.reach != Reach::pcie_switch) continue;
      route.hops = up_to_host_bridge(*this, from);
      const std::vector<Hop> down = up_to_host_bridge(*this, to);
      for (auto hop = down.rbegin(); hop != down.rend(); ++hop) route.hops.push_back(hop->reversed());
    }
  }
}

void NodeType::find_nvlink_routes() {
  const Graph graph = graph_of(spec_, true);
  for (const DeviceId from : gpus_) {
    const std::vector<Route> routes = routes_from(spec_, graph, from);
    nvlink_routes_.emplace_back();
    for (const DeviceId to : gpus_) nvlink_routes_.back().push_back(routes[to]);
    nvswitch_hops_.emplace_back();
    for (const Route& route : routes) {
      if (route.hops.size() == 1 && spec_.devices[target(route.hops[0])].kind == DeviceKind::nvswitch) {
        nvswitch_hops_.back() = route.hops[0];
      }
    }
  }
}

void NodeType::find_nearest_nics() {
  for (const DeviceId gpu : gpus_) {
    std::vector<int>& nearest = nearest_nics_.emplace_back();
    const auto distance_to = [&](int nic) { return distance(host_route(gpu, nics_[nic])); };
    for (int nic = 0; nic < nic_count(); ++nic) {
      if (!nearest.empty() && distance_to(nic) < distance_to(nearest[0])) nearest.clear();
      if (nearest.empty() || distance_to(nic) == distance_to(nearest[0])) nearest.push_back(nic);
    }
  }
}

}  // namespace hopcast::topology
