#include "hopcast/topology/fabric.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/sim/symmetry.hpp"

namespace hopcast::topology {

bool can_fill_uplinks(const FabricSpec& fabric, int nodes) {
  // In a fat tree, nodes that all share one leaf send nothing up.
  if (fabric.cabling == Cabling::fat_tree && nodes <= fabric.nodes_per_leaf) return false;
  return fabric.routing == Routing::ecmp || nodes * fabric.oversubscription > fabric.nodes_per_leaf;
}

Fabric::Fabric(const FabricSpec& spec, int nodes, int nics_per_node, sim::Bandwidth port_rate)
    : spec_(spec), nics_(nics_per_node) {
  if (nics_per_node == 0) return;
  // A leaf or a pod larger than the cluster has no traffic to send up.
  const auto groups_of = [&](int size) { return (nodes + size - 1) / size; };
  rails_ = spec.cabling == Cabling::fat_tree ? 1 : nics_per_node;
  const double uplinks_per_node = nics_per_node / spec.oversubscription;
  leaves_ = tier(groups_of(spec.nodes_per_leaf) * rails_, spec.nodes_per_leaf * uplinks_per_node / rails_,
                 spec.oversubscription > 1, port_rate);
  if (spec.nodes_per_pod == 0 || spec.nodes_per_pod >= nodes) return;
  if (spec.has_sites()) {
    pods_ = {groups_of(spec.nodes_per_pod), 1, spec.site_rate};
  } else {
    pods_ = tier(groups_of(spec.nodes_per_pod), spec.nodes_per_pod * uplinks_per_node / spec.pod_oversubscription,
                 spec.pod_oversubscription > 1, port_rate);
  }
}

Fabric::Tier Fabric::tier(int switches, double ports_worth, bool oversubscribed, sim::Bandwidth port_rate) const {
  if (spec_.routing == Routing::adaptive) return {switches, oversubscribed ? 1 : 0, port_rate * ports_worth};
  const int uplinks = std::max(1, static_cast<int>(std::lround(ports_worth))) * spec_.planes;
  return {switches, uplinks, port_rate * ports_worth / uplinks, spec_.planes};
}

Crossing Fabric::cross(Port from, Port to, std::optional<std::uint64_t> flow, int plane) const {
  Crossing crossing;
  const auto leaf = [&](Port port) { return port.node / spec_.nodes_per_leaf * rails_ + port.nic % rails_; };
  const auto pod = [&](Port port) { return spec_.nodes_per_pod > 0 ? port.node / spec_.nodes_per_pod : 0; };
  sim::Colour hash = sim::blend(spec_.routing_seed, flow.value_or(0));
  for (const int part : {from.node, from.nic, to.node, to.nic}) hash = sim::blend(hash, part);

  // A flow goes up to one switch of the tier above, which has one link down to each of this tier's.
  const auto climb = [&](const Tier& level, std::uint32_t base, int source, int target) {
    if (source == target) return;
    crossing.switches += 2;
    if (level.uplinks == 0) return;
    hash = sim::blend(hash, plane);
    const int port = &level == &leaves_ && rails_ > 1 ? from.node : from.node * nics_ + from.nic;
    const int in_plane = level.uplinks / level.planes;
    const int first_of_plane = plane % level.planes * in_plane;
    const std::uint32_t choice = first_of_plane + (flow ? hash : port) % in_plane;
    crossing.uplinks[crossing.uplink_count++] = base + 2 * (source * level.uplinks + choice);
    crossing.uplinks[crossing.uplink_count++] = base + 2 * (target * level.uplinks + choice) + 1;
  };
  climb(leaves_, 0, leaf(from), leaf(to));
  climb(pods_, leaves_.wires(), pod(from), pod(to));
  if (pod(from) != pod(to)) crossing.between_sites = spec_.site_round_trip * 0.5;
  return crossing;
}

LinkKind Fabric::kind(std::uint32_t uplink) const {
  if (uplink < leaves_.wires()) return LinkKind::leaf;
  return spec_.has_sites() ? LinkKind::site : LinkKind::pod;
}

std::string Fabric::name(std::uint32_t uplink) const {
  const bool is_leaf = kind(uplink) == LinkKind::leaf;
  const int uplinks = (is_leaf ? leaves_ : pods_).uplinks;
  const std::uint32_t index = (is_leaf ? uplink : uplink - leaves_.wires()) / 2;
  const bool is_site = kind(uplink) == LinkKind::site;
  const std::string lower = fmt::format("{}{}", is_leaf ? "leaf" : is_site ? "site" : "pod", index / uplinks);
  const std::string upper = (is_leaf   ? "spine"
                             : is_site ? "other sites"
                                       : "core") +
                            (uplinks > 1 ? std::to_string(index % uplinks) : "");
  return uplink % 2 == 0 ? lower + " > " + upper : upper + " > " + lower;
}

}  // namespace hopcast::topology
