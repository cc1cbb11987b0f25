#include "hopcast/cost_models/links/traffic.hpp"

#include <algorithm>
#include <unordered_map>

#include "hopcast/cost_models/links/copy_route.hpp"

namespace hopcast::cost_models {
namespace {

bool moves_anything(const TrafficFlow& flow) { return flow.source != flow.target && flow.size > sim::Bytes(); }

// On the machine's resources.
sim::ListedFlow routed(const Machine& machine, const TrafficFlow& flow, std::size_t index) {
  Path path;
  sim::Duration latency;
  for (const Leg& leg : route_copy(machine, {flow.source, flow.target, flow.size}, index).legs) {
    path.add_strand(leg.path, 1);
    latency += leg.path.latency;
  }
  return {demand_of(path), flow.size.count(), flow.start + latency};
}

}  // namespace

TrafficResult simulate_traffic(const Machine& machine, const std::vector<TrafficFlow>& flows,
                               const sim::ListOptions& options) {
  return simulate_traffic(machine, flows, options, {});
}

TrafficResult simulate_traffic(const Machine& machine, const std::vector<TrafficFlow>& flows,
                               const sim::ListOptions& options, const topology::SpeedChanges& changes) {
  if (flows.empty()) return {};
  sim::FlowList list;
  list.flows.reserve(flows.size());
  std::unordered_map<ResourceId, sim::ResourceId> ids;
  std::vector<ResourceLoad> loads;  // by the list's resource
  for (std::size_t index = 0; index < flows.size(); ++index) {
    if (!moves_anything(flows[index])) continue;
    for (sim::Use& use : list.flows.emplace_back(routed(machine, flows[index], index)).demand.uses) {
      const auto [known, is_new] = ids.try_emplace(use.resource, loads.size());
      if (is_new) {
        list.capacities.push_back(machine.capacity(use.resource));
        loads.push_back({use.resource});
      }
      use.resource = known->second;
      loads[use.resource].carried += flows[index].size * use.per_unit;
    }
  }
  for (const auto& [wire, own] : changes.wires) {
    if (!ids.contains(wire)) continue;
    for (const topology::SpeedChange& change : own)
      list.changes.push_back({change.time, ids.at(wire), machine.capacity(wire) * change.speed});
  }

  const sim::Finishes finishes = sim::finish_times(std::move(list), options);
  TrafficResult result = {.exact = finishes.exact};
  result.finishes.reserve(flows.size());
  auto next = finishes.times.begin();
  for (const TrafficFlow& flow : flows) result.finishes.push_back(moves_anything(flow) ? *next++ : flow.start);
  result.end = std::ranges::max(result.finishes);
  result.loads =
      busiest_wires(machine, std::move(loads), result.end - std::ranges::min(flows, {}, &TrafficFlow::start).start);
  return result;
}

}  // namespace hopcast::cost_models
