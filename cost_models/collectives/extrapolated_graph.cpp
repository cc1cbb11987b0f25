#include "hopcast/cost_models/collectives/extrapolated_graph.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/collectives/fullest_uplink.hpp"
#include "hopcast/cost_models/collectives/hierarchical.hpp"
#include "hopcast/cost_models/collectives/sampled_domains.hpp"
#include "hopcast/cost_models/collectives/uniform_pat.hpp"
#include "hopcast/cost_models/collectives/wiring_size.hpp"

namespace hopcast::cost_models {
namespace {

// The network's part of the longest chain.
struct Journey {
  double hops = 0;
  double switches = 0;
  sim::Duration between_sites = {};

  auto operator<=>(const Journey&) const = default;
};

bool is_tree(Algorithm algorithm) { return algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree; }

Journey journey_of(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Algorithm algorithm) {
  const int count = static_cast<int>(comm.domains.size());
  const auto then = [&](Journey journey, int from, int to) {
    const auto port = [&](int domain) {
      return topology::Port{platform.cluster().place(gateway_of(comm, comm.domains[domain], 0).gpu).node};
    };
    const topology::Crossing crossing = platform.cluster().fabric().cross(port(from), port(to), std::nullopt);
    return Journey{journey.hops + 1, journey.switches + crossing.switches,
                   journey.between_sites + crossing.between_sites};
  };
  Journey journey;
  if (algorithm == Algorithm::ring) {
    for (int from = 0; from < count - (is_rooted(op) ? 1 : 0); ++from)
      journey = then(journey, from, (from + 1) % count);
    // A lane that does not begin at the root comes back to the root's domain.
    if (is_rooted(op) && comm.lanes > 1) journey.between_sites = then(journey, count - 1, 0).between_sites;
    return journey;
  }
  if (algorithm == Algorithm::direct) return then({}, 0, count - 1);
  if (!is_tree(algorithm)) return {1, 1};
  for (const bool second : {false, true}) {
    std::vector<Journey> from_leaves(count);
    for (const auto& [child, parent] : binary_tree(count, second))
      from_leaves[parent] = std::max(from_leaves[parent], then(from_leaves[child], child, parent));
    journey = std::max(journey, std::ranges::max(from_leaves));
  }
  return journey;
}

// Up to so many are wired in full within a second, which is exact whatever their links.
constexpr int kRanksWiredInFull = 4096;

bool is_regular(const Platform& platform, const CommunicatorLayout& comm) {
  const topology::Cluster& cluster = platform.cluster();
  const auto is_like_first = [&](const Domain& domain) { return domain.ranks.size() == comm.domains[0].ranks.size(); };
  return cluster.spec().groups.size() == 1 && std::ranges::all_of(comm.domains, is_like_first);
}

// How many domains stand for all of them. With none, it is wired in full.
int domains_to_sample(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  constexpr int kUsual = 16;
  // So many give each type of node its share of the hops. They also leave an all-to-all's local peers few beside the
  // remote ones, with which they share links unless the node has NVSwitch.
  constexpr int kMany = 128;
  const topology::Cluster& cluster = platform.cluster();
  const bool has_uplinks = cluster.fabric().uplink_count() > 0;
  const bool has_flaws = cluster.flaws().links > 0;
  const bool is_all_to_all = op == CollectiveOp::all_to_all;
  const bool is_mixed = !is_regular(platform, comm);
  // Which links are the worst is found only among nodes of one type.
  if (comm.size < cluster.gpu_count() || (is_mixed && (has_flaws || (is_all_to_all && has_uplinks)))) return 0;

  const bool lacks_nvswitch = comm.domains[0].ranks.size() > 1 && !comm.domains[0].on_nvswitch;
  const bool needs_many = is_mixed || (is_all_to_all && lacks_nvswitch);
  const int few = is_all_to_all ? kUsual / 2 : kUsual;
  const int kept = needs_many ? kMany : few;
  const bool is_nearly_exact = !needs_many && !has_uplinks && !has_flaws;
  return std::ssize(comm.domains) > 2L * kept && (is_nearly_exact || comm.size > kRanksWiredInFull) ? kept : 0;
}

double slowest_of(const AlgorithmGraph& graph) { return std::ranges::max(graph.stages, {}, &Stage::crowded).crowded; }

// So few of the connections are slow that they add nothing to a chain's mean hop, but they set its pace.
void add_slow_stage(AlgorithmGraph& graph, Stage stage, ResourceId bottleneck) {
  if (stage.crowded > slowest_of(graph)) graph.bottleneck = bottleneck;
  stage.count = 0;
  graph.stages.push_back(stage);
}

void add_uplink(AlgorithmGraph& graph, const FullestUplink& uplink) {
  const auto by_network = [](const Stage& stage) { return stage.transport == Transport::network ? stage.crowded : 0; };
  Stage stage = std::ranges::max(graph.stages, {}, by_network);
  stage.crowded = std::max(stage.crowded, uplink.crowded);
  stage.alone = std::max(stage.alone, uplink.alone);
  stage.latency = uplink.longest_latency;
  add_slow_stage(graph, stage, uplink.load.resource);
  graph.loads.push_back(uplink.load);
}

// To cross as many switches as the mean hop of the whole does.
void lengthen_hops(AlgorithmGraph& graph, const Platform& platform, Journey part, Journey whole) {
  const double switches = whole.switches / whole.hops - part.switches / part.hops;
  const sim::Duration between_sites = whole.between_sites * (1 / whole.hops) - part.between_sites * (1 / part.hops);
  for (Stage& stage : graph.stages) {
    if (stage.transport == Transport::network)
      stage.latency += platform.machine().links().switch_latency * switches + between_sites;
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
    const CommunicatorLayout few = first_domains(platform, comm, count);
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

AlgorithmGraph extrapolated_chain(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                  Algorithm algorithm, int kept) {
  const CommunicatorLayout few = first_domains(platform, comm, kept);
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
  if (op == CollectiveOp::all_to_all)
    add_peers(graph, few.size, comm.size, static_cast<double>(comm.domains[0].ranks.size()));
  return graph;
}

void add_degraded_links(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm,
                        CollectiveOp op, Algorithm algorithm, int kept) {
  // These domains may lie far apart, so their uplinks and their latencies would not be those of the whole.
  topology::ClusterSpec spec = platform.cluster().spec();
  spec.fabric.routing = topology::Routing::adaptive;
  spec.fabric.oversubscription = 1;
  spec.fabric.nodes_per_pod = 0;
  topology::Cluster unblocked(std::move(spec));
  unblocked.set_flaws(platform.cluster().flaws());
  const CommunicatorLayout few = worst_domains(platform, comm, kept);
  const Platform without_uplinks(unblocked, platform.machine().profile());
  AlgorithmGraph flawed = algorithm == Algorithm::hierarchical ? wire_each_rail(without_uplinks, few, op)
                                                               : wire(without_uplinks, few, op, algorithm);
  if (op == CollectiveOp::all_to_all)
    add_peers(flawed, few.size, comm.size, static_cast<double>(comm.domains[0].ranks.size()));
  if (flawed.bottleneck >= unblocked.wire_count()) flawed.bottleneck = graph.bottleneck;
  const std::vector<Stage> sound = graph.stages;
  const Stage* const slowest = &*std::ranges::max_element(flawed.stages, {}, &Stage::alone);
  for (Stage& stage : flawed.stages) {
    const Stage alike = std::ranges::max(sound, {}, [&](const Stage& each) {
      return each.transport == stage.transport ? each.count : -sim::kUnlimited;
    });
    stage.latency = alike.latency;
    add_slow_stage(graph, stage, flawed.bottleneck);
    // A tree's chain is so short that one slow hop in place of a sound one does count.
    if (&stage != slowest || !is_tree(algorithm) || stage.alone <= alike.alone) continue;
    graph.stages.back().count = 1;
    graph.stages.emplace_back(alike).count = -1;
  }
}

void add_slowest_links(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                       Algorithm algorithm, int kept) {
  if (const std::optional<FullestUplink> uplink = fullest_uplink(platform, comm, op, algorithm))
    add_uplink(graph, *uplink);
  if (platform.cluster().flaws().links > 0) add_degraded_links(graph, platform, comm, op, algorithm, kept);
}

}  // namespace

AlgorithmGraph extrapolated_graph(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                  Algorithm algorithm) {
  if (algorithm == Algorithm::pat && has_uniform_pat(platform, comm)) return uniform_pat(platform, comm);
  const int kept = traits_of(algorithm).extrapolates ? domains_to_sample(platform, comm, op) : 0;
  if (kept == 0) {
    check_wiring_size(comm, algorithm);
    return wire(platform, comm, op, algorithm);
  }
  AlgorithmGraph graph = is_tree(algorithm) ? extrapolated_tree(platform, comm, op, algorithm, kept)
                                            : extrapolated_chain(platform, comm, op, algorithm, kept);
  add_slowest_links(graph, platform, comm, op, algorithm, kept);
  return graph;
}

AlgorithmGraph extrapolated_nodes(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  const int kept = domains_to_sample(platform, comm, op);
  if (kept == 0) return wire_each_node(platform, comm, op);
  const bool is_flawed = platform.cluster().flaws().links > 0;
  return wire_each_node(platform, is_flawed ? worst_domains(platform, comm, kept) : first_domains(platform, comm, kept),
                        op);
}

AlgorithmGraph extrapolated_rails(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  const int kept = domains_to_sample(platform, comm, op);
  if (kept == 0) return wire_each_rail(platform, comm, op);
  const CommunicatorLayout few = first_domains(platform, comm, kept);
  AlgorithmGraph graph = wire_each_rail(platform, few, op);
  lengthen_hops(graph, platform, journey_of(platform, few, op, Algorithm::ring),
                journey_of(platform, comm, op, Algorithm::ring));
  const int members = static_cast<int>(comm.domains.size());
  graph.volume = bus_factor(op, members);
  graph.ring_steps = graph.ring_steps / (static_cast<int>(few.domains.size()) - 1) * (members - 1);
  add_slowest_links(graph, platform, comm, op, Algorithm::hierarchical, kept);
  return graph;
}

}  // namespace hopcast::cost_models
