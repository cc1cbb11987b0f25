#include "hopcast/cost_models/links/traffic.hpp"

#include <algorithm>

#include "hopcast/cost_models/links/copy_route.hpp"

namespace hopcast::cost_models {

TrafficResult simulate_traffic(const Machine& machine, const std::vector<TrafficFlow>& flows) {
  sim::Engine engine;
  ResourceMap resources(machine, engine);
  TrafficResult result = {.finishes = std::vector<sim::Duration>(flows.size())};
  for (std::size_t index = 0; index < flows.size(); ++index) {
    const TrafficFlow& flow = flows[index];
    result.finishes[index] = flow.start;
    if (flow.source == flow.target || flow.size == sim::Bytes()) continue;
    Path path;
    sim::Duration latency;
    for (const Leg& leg : route_copy(machine, {flow.source, flow.target, flow.size}, index).legs) {
      path.add_strand(leg.path, 1);
      latency += leg.path.latency;
    }
    const sim::DemandId demand = resources.add_demand(demand_of(path));
    sim::Duration* finish = &result.finishes[index];
    engine.set_timer(flow.start + latency, [&engine, demand, finish, size = flow.size] {
      engine.start(demand, size.count(), [&engine, finish] { *finish = engine.now(); });
    });
  }
  engine.run();
  if (flows.empty()) return result;
  result.end = std::ranges::max(result.finishes);
  result.loads = resources.loads(result.end - std::ranges::min(flows, {}, &TrafficFlow::start).start);
  return result;
}

}  // namespace hopcast::cost_models
