#include "hopcast/cost_models/collectives/sampled_domains.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace hopcast::cost_models {
namespace {

// The domain that has a wire of a node.
int domain_with(const Platform& platform, const CommunicatorLayout& comm, topology::WireId wire) {
  return platform.cluster().gpus_beside(wire)[0] / static_cast<int>(comm.domains[0].ranks.size());
}

CommunicatorLayout some_domains(const CommunicatorLayout& comm, const std::vector<int>& chosen) {
  CommunicatorLayout few = {0, {}, comm.lanes};
  for (const int index : chosen) {
    // The shifts of the lanes must still take turns.
    const bool keeps_turn = index % 2 == std::ssize(few.domains) % 2;
    const int neighbour = index > 0 ? index - 1 : 1;
    few.domains.emplace_back(comm.domains[index]).lane_shift = comm.domains[keeps_turn ? index : neighbour].lane_shift;
    few.size += static_cast<int>(comm.domains[index].ranks.size());
  }
  return few;
}

// A run of like domains has its share of the count, and at least so many that some lie between two of their own kind.
std::vector<int> first_of_each_kind(const Platform& platform, const CommunicatorLayout& comm, int count) {
  constexpr int kLeastOfKind = 4;
  const auto kind_of = [&](const Domain& domain) {
    return std::pair(platform.cluster().place(domain.ranks[0]).group, domain.ranks.size());
  };
  const int all = static_cast<int>(comm.domains.size());
  std::vector<int> chosen;
  for (int first = 0, end = 0; first < all; first = end) {
    while (end < all && kind_of(comm.domains[end]) == kind_of(comm.domains[first])) ++end;
    const int share = std::max(kLeastOfKind, static_cast<int>(std::lround(1.0 * count * (end - first) / all)));
    for (int index = first; index < std::min(end, first + share); ++index) chosen.push_back(index);
  }
  return chosen;
}

}  // namespace

CommunicatorLayout first_domains(const Platform& platform, const CommunicatorLayout& comm, int count) {
  if (platform.cluster().flaws().links == 0) return some_domains(comm, first_of_each_kind(platform, comm, count));
  std::set<int> flawed;
  for (const auto& [wire, share] : platform.cluster().flaws().wire_shares)
    flawed.insert(domain_with(platform, comm, wire));
  if (std::ssize(comm.domains) - std::ssize(flawed) < count) flawed.clear();
  std::vector<int> chosen;
  for (int index = 0; std::ssize(chosen) < count; ++index) {
    if (!flawed.contains(index)) chosen.push_back(index);
  }
  return some_domains(comm, chosen);
}

CommunicatorLayout worst_domains(const Platform& platform, const CommunicatorLayout& comm, int count) {
  const topology::Cluster& cluster = platform.cluster();
  const int all = static_cast<int>(comm.domains.size());
  const std::set<int> ends = {0, 1, all - 2, all - 1};
  const topology::WireId wires_of_node = cluster.uplink_wire(0) / cluster.node_count();
  std::map<topology::WireId, std::pair<double, int>> worst;
  for (const auto& [wire, share] : cluster.flaws().wire_shares) {
    const int domain = domain_with(platform, comm, wire);
    if (ends.contains(domain)) continue;
    auto& known = worst.try_emplace(wire % wires_of_node, share, domain).first->second;
    known = std::min(known, {share, domain});
  }
  std::set<int> chosen = ends;
  for (const auto& [link, flaw] : worst) chosen.insert(flaw.second);
  for (int index = 0; index < all && std::ssize(chosen) % count != all % 2; ++index) chosen.insert(index);
  return some_domains(comm, {chosen.begin(), chosen.end()});
}

}  // namespace hopcast::cost_models
