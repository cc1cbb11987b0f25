#include "hopcast/cost_models/collectives/extrapolated_graph.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

// The network's part of the longest chain.
struct Journey {
  double hops = 0;
  double switches = 0;

  auto operator<=>(const Journey&) const = default;
};

Journey journey_of(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Algorithm algorithm) {
  const int count = static_cast<int>(comm.domains.size());
  const auto then = [&](Journey journey, int from, int to) {
    const auto port = [&](int domain) {
      return topology::Port{platform.cluster().place(gateway_of(comm, comm.domains[domain], 0).gpu).node};
    };
    return Journey{journey.hops + 1,
                   journey.switches + platform.cluster().fabric().cross(port(from), port(to), std::nullopt).switches};
  };
  Journey journey;
  if (algorithm == Algorithm::ring) {
    for (int from = 0; from < count - (is_rooted(op) ? 1 : 0); ++from)
      journey = then(journey, from, (from + 1) % count);
    return journey;
  }
  if (algorithm == Algorithm::direct) return then({}, 0, count - 1);
  if (algorithm != Algorithm::tree && algorithm != Algorithm::nvls_tree) return {1, 1};
  for (const bool second : {false, true}) {
    std::vector<Journey> from_leaves(count);
    for (const auto& [child, parent] : binary_tree(count, second))
      from_leaves[parent] = std::max(from_leaves[parent], then(from_leaves[child], child, parent));
    journey = std::max(journey, std::ranges::max(from_leaves));
  }
  return journey;
}

bool is_regular(const Platform& platform, const CommunicatorLayout& comm) {
  const topology::Cluster& cluster = platform.cluster();
  const auto is_like_first = [&](const Domain& domain) { return domain.ranks.size() == comm.domains[0].ranks.size(); };
  return comm.size == cluster.gpu_count() && cluster.spec().groups.size() == 1 && cluster.flaws().links == 0 &&
         cluster.fabric().uplink_count() == 0 && std::ranges::all_of(comm.domains, is_like_first);
}

CommunicatorLayout first_domains(const CommunicatorLayout& comm, int count) {
  return {count * static_cast<int>(comm.domains[0].ranks.size()),
          {comm.domains.begin(), comm.domains.begin() + count},
          comm.lanes};
}

// To cross as many switches as the mean hop of the whole does.
void lengthen_hops(AlgorithmGraph& graph, const Platform& platform, Journey part, Journey whole) {
  const double switches = whole.switches / whole.hops - part.switches / part.hops;
  for (Stage& stage : graph.stages) {
    if (stage.transport == Transport::network) stage.latency += platform.machine().links().switch_latency * switches;
  }
}

// A larger share of the peers is remote, and each has a smaller share of the bytes.
void add_peers(AlgorithmGraph& graph, double few, double all, double local) {
  const double remote = (all - local) / (all - 1) / ((few - local) / (few - 1));
  graph.lanes = all - 1;
  for (Stage& stage : graph.stages) {
    stage.share *= (few - 1) / (all - 1);
    stage.capped *= (few - 1) / (all - 1);
    stage.alone *= remote;
    stage.crowded *= remote;
  }
}

// A tree's lowest and highest levels are not like the rest, so what each further level adds is found as the difference
// between two small trees. A chain's time is linear in its counts, so the smaller one is taken off as negative counts.
AlgorithmGraph extrapolated_tree(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                 Algorithm algorithm, int kept) {
  const Journey whole = journey_of(platform, comm, op, algorithm);
  const auto wire_first = [&](int count) {
    const CommunicatorLayout few = first_domains(comm, count);
    const Journey part = journey_of(platform, few, op, algorithm);
    AlgorithmGraph graph = wire(platform, few, op, algorithm);
    lengthen_hops(graph, platform, part, whole);
    return std::pair(std::move(graph), part.hops);
  };
  auto [graph, hops] = wire_first(kept);
  const auto [smaller, fewer_hops] = wire_first(kept / 2);
  const double levels = (whole.hops - hops) / (hops - fewer_hops);
  for (Stage& stage : graph.stages) stage.count *= 1 + levels;
  for (const Stage& stage : smaller.stages) graph.stages.emplace_back(stage).count *= -levels;
  graph.depth += 2 * static_cast<int>(std::lround(whole.hops - hops));
  return std::move(graph);
}

}  // namespace

AlgorithmGraph extrapolated_graph(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                  Algorithm algorithm) {
  const bool is_all_to_all = op == CollectiveOp::all_to_all;
  const int kept = is_all_to_all ? 8 : 16;
  const int local = static_cast<int>(comm.domains[0].ranks.size());
  // Without NVLink, an all-to-all's local peers share links with the remote ones.
  if (std::ssize(comm.domains) <= 2L * kept || !traits_of(algorithm).extrapolates || !is_regular(platform, comm) ||
      (is_all_to_all && local > 1 && !comm.domains[0].on_nvswitch))
    return wire(platform, comm, op, algorithm);

  if (algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree)
    return extrapolated_tree(platform, comm, op, algorithm, kept);
  const CommunicatorLayout few = first_domains(comm, kept);
  AlgorithmGraph graph = wire(platform, few, op, algorithm);
  const Journey part = journey_of(platform, few, op, algorithm);
  const Journey whole = journey_of(platform, comm, op, algorithm);
  lengthen_hops(graph, platform, part, whole);
  if (is_rooted(op)) {
    // A chain from a root lacks the ring's last hop, which may be of either kind.
    double remote = 0;
    for (const Stage& stage : graph.stages) remote += stage.transport == Transport::network ? stage.count : 0;
    const double all_remote = remote + whole.hops - part.hops;
    for (Stage& stage : graph.stages)
      stage.count *= stage.transport == Transport::network ? all_remote / remote
                                                           : (comm.size - 1 - all_remote) / (few.size - 1 - remote);
    graph.depth = comm.size - 1;
  }
  if (algorithm == Algorithm::ring || algorithm == Algorithm::direct) graph.volume = bus_factor(op, comm.size);
  graph.ring_steps = graph.ring_steps / (few.size - 1) * (comm.size - 1);
  if (is_all_to_all) add_peers(graph, few.size, comm.size, local);
  return graph;
}

}  // namespace hopcast::cost_models
