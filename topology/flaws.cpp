#include "hopcast/topology/flaws.hpp"

#include <cmath>
#include <sstream>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"

namespace hopcast::topology {
namespace {

// With or without the prefix.
int read_index(std::string_view text, std::string_view prefix, int count, const std::string& where) {
  if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  const double index = input::parse_number(text).value_or(-1);
  if (index < 0 || index >= count || index != std::floor(index))
    throw input::Error(where, fmt::format("expected {0}0 to {0}{1}", prefix, count - 1));
  return static_cast<int>(index);
}

Place first_of_node(const Cluster& cluster, int node) {
  int group = 0;
  for (int before = 0; (before += cluster.spec().groups[group].count) <= node;) ++group;
  return {group, node, 0};
}

}  // namespace

Rank gpu_named(std::string_view name, const Cluster& cluster, const std::string& where) {
  return read_index(name, "gpu", cluster.gpu_count(), where);
}

std::array<WireId, 2> wires_named(const std::string& name, const Cluster& cluster, const std::string& where) {
  std::vector<std::string> words;
  std::istringstream text(name);
  for (std::string word; std::getline(text, word, '/');) words.push_back(word);
  const bool has_node = !words.empty() && words[0].starts_with("node");
  const Place place = first_of_node(cluster, has_node ? read_index(words[0], "node", cluster.node_count(), where) : 0);
  if (has_node) words.erase(words.begin());

  const NodeType& type = cluster.type(place);
  const std::vector<Device>& devices = type.spec().devices;
  std::vector<std::string> names;
  for (int nic = 0; nic < type.nic_count(); ++nic) {
    names.push_back(devices[type.nic_device(nic)].name);
    if (words == std::vector{names.back()})
      return {cluster.port_wire(place, nic, true), cluster.port_wire(place, nic, false)};
  }
  for (int index = 0; index < static_cast<int>(type.spec().links.size()); ++index) {
    const std::string& a = devices[type.spec().links[index].a].name;
    const std::string& b = devices[type.spec().links[index].b].name;
    if (words == std::vector{a, b} || words == std::vector{b, a})
      return {cluster.wire(place, {index, true}), cluster.wire(place, {index, false})};
    names.push_back(fmt::format("{}/{}", a, b));
  }
  throw input::Error(
      where, "the node has no such link; " +
                 input::suggestion(name.substr(has_node ? name.find('/') + 1 : 0), {names.begin(), names.end()}));
}

Flaws read_flaws(const input::Object& file, const Cluster& cluster) {
  Flaws flaws;
  const input::Object gpus = file.has("slow_gpus") ? file.object("slow_gpus") : input::Object();
  for (const std::string& key : gpus.keys())
    flaws.gpu_speeds[gpu_named(key, cluster, gpus.where(key))] = gpus.number(key, kFlawedSpeeds);
  const input::Object links = file.has("degraded_links") ? file.object("degraded_links") : input::Object();
  for (const std::string& key : links.keys()) {
    const std::array<WireId, 2> wires = wires_named(key, cluster, links.where(key));
    if (links.number(key, kFlawedSpeeds) == 1) continue;
    for (const WireId wire : wires) flaws.wire_shares[wire] = links.number(key, kFlawedSpeeds);
    ++flaws.links;
  }
  return flaws;
}

}  // namespace hopcast::topology
