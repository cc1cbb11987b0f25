#include "hopcast/planner/shortcuts/hashed_uplinks.hpp"

#include <algorithm>

#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/exchanges.hpp"
#include "hopcast/sim/watch.hpp"

namespace hopcast::planner {
namespace {

// One exchange for each wiring of the class.
std::map<const cost_models::AlgorithmGraph*, Exchange> exchanges_by_wiring(const traces::Trace& trace,
                                                                           const Folding& folding,
                                                                           const GroupClass& groups) {
  std::map<const cost_models::AlgorithmGraph*, Exchange> exchanges;
  for (const int member : groups.members) {
    Exchanges issued = exchanges_of(trace, trace.programs[trace.program_of_rank[folding.ranks[member].first]]);
    for (const Exchange& exchange : issued[groups.communicator])
      exchanges.try_emplace(groups.priced->price(exchange, trace).wiring, exchange);
  }
  return exchanges;
}

bool leaves_node(const topology::Cluster& cluster, const GroupClass& groups) {
  const auto is_port = [&](const sim::Use& load) {
    return load.resource < cluster.wire_count() && cluster.wire(load.resource).kind == topology::LinkKind::port;
  };
  return std::ranges::any_of(groups.loads,
                             [&](const auto& wiring) { return std::ranges::any_of(wiring.second, is_port); });
}

std::map<Wiring, HashedUplinks> hash_class(const traces::Trace& trace, const Folding& folding, int id,
                                           const Replicas& replicas, const cost_models::Platform& routed) {
  const GroupClass& groups = folding.groups[id];
  const traces::Communicator& communicator = trace.communicators[groups.communicator];
  const topology::Cluster& cluster = routed.cluster();
  const auto exchanges = exchanges_by_wiring(trace, folding, groups);
  std::map<Wiring, HashedUplinks> hashed;
  for (int index = 0; index < communicator.group_count(); ++index) {
    const std::span<const traces::Rank> members = communicator.group(index);
    if (folding.ranks[folding.class_of_rank[members[0]]].groups[groups.communicator] != id) continue;
    sim::check_in();
    PricedGroup group(routed, members);
    for (const auto& [wiring, exchange] : exchanges) {
      const Price& price = group.price(exchange, trace);
      const sim::Bytes sound_volume = groups.priced->price(exchange, trace).timing.volume;
      const double scale = sound_volume > sim::Bytes() ? price.timing.volume / sound_volume : 1;
      HashedUplinks& uplinks = hashed[{id, wiring}];
      for (const sim::Use& load : price.wiring->loads) {
        if (!cluster.is_uplink(load.resource)) continue;
        uplinks.loads.push_back({load.resource, load.per_unit * scale});
        if (lies_within_replica(communicator.axis))
          uplinks.of_replica[replicas.first_of_rank[members[0]]].push_back(uplinks.loads.back());
      }
    }
  }
  for (auto& [wiring, uplinks] : hashed) {
    uplinks.loads = sim::merged(std::move(uplinks.loads));
    for (auto& [replica, loads] : uplinks.of_replica) loads = sim::merged(std::move(loads));
  }
  return hashed;
}

}  // namespace

std::map<Wiring, HashedUplinks> hash_onto_uplinks(const traces::Trace& trace, const Folding& folding,
                                                  const Replicas& replicas, const cost_models::Platform& routed) {
  // So many take about ten seconds.
  constexpr double kMostMembers = 1 << 21;
  double members = 0;
  for (const GroupClass& groups : folding.groups) {
    if (leaves_node(routed.cluster(), groups))
      members += 1.0 * groups.size * trace.communicators[groups.communicator].group_size;
  }
  if (members > kMostMembers)
    throw TooLarge(
        "routing",
        "this step has too many connections to hash for ECMP; use adaptive routing, or a part of the cluster");
  std::vector<std::map<Wiring, HashedUplinks>> by_class(folding.groups.size());
  tbb::parallel_for(0, static_cast<int>(by_class.size()), [&](int id) {
    if (leaves_node(routed.cluster(), folding.groups[id]))
      by_class[id] = hash_class(trace, folding, id, replicas, routed);
  });
  std::map<Wiring, HashedUplinks> hashed;
  for (auto& each : by_class) hashed.merge(each);
  return hashed;
}

}  // namespace hopcast::planner
