#include "hopcast/cost_models/collectives/algorithm_graph.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

namespace hopcast::cost_models {
namespace {

// Numbers the resources of an algorithm graph from zero, by open addressing. Sorting their millions of uses is much
// slower.
class ResourceIndex {
 public:
  explicit ResourceIndex(std::size_t most) : slots_(std::bit_ceil(2 * most + 2), sim::kNone) {}

  std::uint32_t operator[](ResourceId resource) {
    const std::size_t mask = slots_.size() - 1;
    // Neighbouring wires stay neighbours, since they are used together.
    std::size_t slot = ((resource >> 4) * 0x9e3779b1ULL * 16 + (resource & 15)) & mask;
    while (slots_[slot] != sim::kNone && resources_[slots_[slot]] != resource) slot = (slot + 1) & mask;
    if (slots_[slot] == sim::kNone) {
      slots_[slot] = resources_.size();
      resources_.push_back(resource);
    }
    return slots_[slot];
  }
  const std::vector<ResourceId>& resources() const { return resources_; }

 private:
  std::vector<std::uint32_t> slots_;
  std::vector<ResourceId> resources_;
};

bool is_close(double a, double b) { return std::abs(a - b) <= 1e-9 * a; }

// Returns the stage's index. It is added only if no known stage takes as long.
int add_stage(std::vector<Stage>& stages, const Stage& stage) {
  const auto known = std::ranges::find_if(stages, [&](const Stage& other) {
    return other.transport == stage.transport && other.latency == stage.latency &&
           other.proxy_load == stage.proxy_load && other.proxy_load_alone == stage.proxy_load_alone &&
           is_close(other.share, stage.share) && is_close(other.alone, stage.alone) &&
           is_close(other.crowded, stage.crowded) && is_close(other.capped, stage.capped);
  });
  const auto index = static_cast<int>(known - stages.begin());
  if (known == stages.end()) stages.push_back(stage);
  return index;
}

// By connection: how many come before it.
std::vector<int> depths_in(const AlgorithmGraph& graph) {
  std::vector<int> depths(graph.connections.size());
  std::vector<int> at_junction(graph.junctions);
  for (std::size_t i = 0; i < depths.size() && graph.ring_steps == 0; ++i) {
    const Connection& connection = graph.connections[i];
    depths[i] = at_junction[connection.from];
    at_junction[connection.to] = std::max(at_junction[connection.to], depths[i] + 1);
  }
  return depths;
}

// Fills in Stage::count. The longest chain is chosen by rough hop times, so that one choice serves every protocol and
// size.
void count_longest_chain(AlgorithmGraph& graph) {
  constexpr double kNetworkHopUs = 8;
  constexpr double kLocalHopUs = 1;
  constexpr double kUsualStepBytes = 1 << 20;
  const std::vector<Connection>& connections = graph.connections;
  if (graph.ring_steps > 0) {
    for (const Connection& connection : connections) graph.stages[connection.stage].count += 1.0 / connections.size();
    return;
  }
  std::vector<double> length(graph.junctions);
  std::vector<const Connection*> reached_by(graph.junctions);
  for (const Connection& connection : connections) {
    const Stage& stage = graph.stages[connection.stage];
    const double arrival = length[connection.from] +
                           (stage.transport == Transport::network ? kNetworkHopUs : kLocalHopUs) +
                           (stage.latency + sim::seconds(stage.alone * kUsualStepBytes)).microseconds();
    if (arrival <= length[connection.to]) continue;
    length[connection.to] = arrival;
    reached_by[connection.to] = &connection;
  }
  for (const Connection* last = reached_by[std::ranges::max_element(length) - length.begin()]; last != nullptr;
       last = reached_by[last->from])
    graph.stages[last->stage].count += 1;
}

}  // namespace

void summarise(AlgorithmGraph& graph, const Machine& machine) {
  std::vector<Connection>& connections = graph.connections;
  std::unordered_map<Rank, int> proxy_loads;
  for (const Connection& connection : connections) {
    if (connection.conduit.proxy >= 0) ++proxy_loads[connection.conduit.proxy];
  }
  std::vector<std::size_t> first_use = {0};
  for (const Connection& connection : connections)
    first_use.push_back(first_use.back() + connection.conduit.path.loads.size());
  ResourceIndex index(std::min<std::size_t>(first_use.back(), machine.cluster().wire_count()));
  std::vector<sim::Use> uses;  // of each connection in turn, by the numbers of `index`
  uses.reserve(first_use.back());
  for (const Connection& connection : connections) {
    for (const Load& load : connection.conduit.path.loads)
      uses.push_back({index[load.resource], load.per_byte * connection.share});
  }
  const auto uses_of = [&](std::size_t i) {
    return std::span(uses).subspan(first_use[i], first_use[i + 1] - first_use[i]);
  };

  std::vector<double> per_capacity;
  for (const ResourceId resource : index.resources()) {
    graph.loads.push_back({resource, 0});
    per_capacity.push_back(1 / machine.capacity(resource));
  }
  for (const sim::Use& use : uses) graph.loads[use.resource].per_unit += use.per_unit;
  double longest = 0;
  for (std::size_t r = 0; r < per_capacity.size(); ++r) {
    if (graph.loads[r].per_unit * per_capacity[r] <= longest * (1 + 1e-9)) continue;
    longest = graph.loads[r].per_unit * per_capacity[r];
    graph.bottleneck = graph.loads[r].resource;
  }

  const std::vector<int> depths = depths_in(graph);
  std::vector<std::size_t> order(connections.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return depths[i]; });
  std::vector<double> at_depth(per_capacity.size());
  for (auto first = order.begin(); first != order.end(); ++graph.depth) {
    const std::span level(first,
                          std::find_if(first, order.end(), [&](std::size_t i) { return depths[i] != depths[*first]; }));
    std::unordered_map<Rank, int> proxy_loads_at_depth;
    for (const std::size_t i : level) {
      for (const sim::Use& use : uses_of(i)) at_depth[use.resource] += use.per_unit;
      if (connections[i].conduit.proxy >= 0) ++proxy_loads_at_depth[connections[i].conduit.proxy];
    }
    for (const std::size_t i : level) {
      Connection& connection = connections[i];
      const Path& path = connection.conduit.path;
      Stage stage = {.transport = connection.conduit.transport,
                     .latency = path.latency,
                     .share = connection.share,
                     .capped = connection.share / path.cap};
      if (const Rank proxy = connection.conduit.proxy; proxy >= 0) {
        stage.proxy_load = proxy_loads[proxy];
        stage.proxy_load_alone = proxy_loads_at_depth[proxy];
      }
      for (const sim::Use& use : uses_of(i)) {
        stage.alone = std::max(stage.alone, at_depth[use.resource] * per_capacity[use.resource]);
        stage.crowded = std::max(stage.crowded, graph.loads[use.resource].per_unit * per_capacity[use.resource]);
      }
      connection.stage = add_stage(graph.stages, stage);
    }
    for (const std::size_t i : level) {
      for (const sim::Use& use : uses_of(i)) at_depth[use.resource] = 0;
    }
    first += level.size();
  }
  count_longest_chain(graph);
}

}  // namespace hopcast::cost_models
