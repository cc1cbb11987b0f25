#include "hopcast/sim/sharing.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>

namespace hopcast::sim {

ResourceId Sharing::add_resource(double capacity) {
  if (!(capacity > 0) || std::isinf(capacity)) throw std::invalid_argument("a capacity must be positive and finite");
  resources_.push_back({.capacity = capacity});
  return resources_.size() - 1;
}

DemandId Sharing::add_demand(Demand demand) {
  demand.uses = merged(std::move(demand.uses));
  for (const Use& use : demand.uses) {
    if (!(use.per_unit > 0)) throw std::invalid_argument("the use of a resource must be positive");
    demand.cap = std::min(demand.cap, resources_.at(use.resource).capacity / use.per_unit);
  }
  if (!(demand.weight > 0 && demand.cap > 0) || std::isinf(demand.cap)) {
    throw std::invalid_argument("a demand needs a positive weight, and a positive cap or a resource");
  }
  demands_.push_back(std::move(demand));
  return demands_.size() - 1;
}

FlowId Sharing::start(DemandId demand) {
  if (free_flows_.empty()) {
    free_flows_.push_back(flows_.size());
    flows_.emplace_back();
  }
  const FlowId id = free_flows_.back();
  free_flows_.pop_back();

  Flow& flow = flows_[id];
  const Demand& asked = demands_[demand];
  flow.demand = demand;
  flow.rate = 0;
  flow.places.clear();
  for (const Use& use : asked.uses) {
    Resource& resource = resources_[use.resource];
    resource.users.push_back({id, static_cast<std::uint32_t>(flow.places.size())});
    flow.places.push_back(resource.users.size() - 1);
    resource.wanted += use.per_unit * asked.cap;
  }
  started_.push_back(id);
  return id;
}

void Sharing::stop(FlowId flow) {
  const Demand& asked = demands_[flows_[flow].demand];
  for (std::size_t i = 0; i < asked.uses.size(); ++i) {
    Resource& resource = resources_[asked.uses[i].resource];
    if (resource.contended()) reach_resource(asked.uses[i].resource);
    const std::uint32_t place = flows_[flow].places[i];
    const User moved = resource.users.back();
    resource.users[place] = moved;
    flows_[moved.flow].places[moved.use] = place;
    resource.users.pop_back();
    // Starting again from zero keeps rounding errors from adding up.
    resource.wanted = resource.users.empty() ? 0 : resource.wanted - asked.uses[i].per_unit * asked.cap;
  }
  flows_[flow].demand = kNone;
  free_flows_.push_back(flow);
}

std::span<const FlowId> Sharing::update() {
  reached_flows_.clear();
  spread();

  for (const ResourceId id : reached_resources_) resources_[id].left = resources_[id].capacity;
  const auto priority = [&](FlowId id) { return demands_[flows_[id].demand].priority; };
  for (auto first = reached_flows_.begin(); first != reached_flows_.end();) {
    int highest = priority(*first);
    for (auto other = first; other != reached_flows_.end(); ++other) highest = std::max(highest, priority(*other));
    const auto last = std::partition(first, reached_flows_.end(), [&](FlowId id) { return priority(id) == highest; });
    fill({first, last});
    first = last;
  }

  for (const ResourceId id : reached_resources_) resources_[id].reached = false;
  for (const FlowId id : reached_flows_) flows_[id].reached = false;
  reached_resources_.clear();
  return reached_flows_;
}

void Sharing::reach_resource(ResourceId id) {
  if (!std::exchange(resources_[id].reached, true)) reached_resources_.push_back(id);
}

void Sharing::reach_flow(FlowId id) {
  Flow& flow = flows_[id];
  if (flow.demand == kNone || std::exchange(flow.reached, true)) return;
  reached_flows_.push_back(id);
  for (const Use& use : demands_[flow.demand].uses) {
    if (resources_[use.resource].contended()) reach_resource(use.resource);
  }
}

void Sharing::spread() {
  for (const FlowId id : started_) reach_flow(id);
  started_.clear();
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is walked
  for (std::size_t next = 0; next < reached_resources_.size(); ++next) {
    for (const User& user : resources_[reached_resources_[next]].users) reach_flow(user.flow);
  }
}

// Progressive filling. The level, rate / weight, rises for all together; each flow stops at its cap or when one of
// its resources fills. A resource's filling level only rises as flows stop, so its heap entry is renewed lazily.
void Sharing::fill(std::span<const FlowId> equals) {
  capped_.clear();
  fullest_.clear();
  for (const FlowId id : equals) {
    const Demand& asked = demands_[flows_[id].demand];
    bool held_back = false;
    for (const Use& use : asked.uses) {
      Resource& resource = resources_[use.resource];
      if (!resource.reached) continue;
      held_back = true;
      if (resource.rising++ == 0) {
        resource.draw = 0;
        fullest_.emplace_back(0, use.resource);
      }
      resource.draw += use.per_unit * asked.weight;
    }
    flows_[id].rate = asked.cap;
    flows_[id].rising = held_back;
    if (held_back) capped_.emplace_back(asked.cap / asked.weight, id);
  }
  if (capped_.size() == 1) {
    // A lone flow takes the least that any resource has left for it.
    double level = capped_[0].first;
    for (const auto& [unused, id] : fullest_) level = std::min(level, resources_[id].level());
    settle(capped_[0].second, level * demands_[flows_[capped_[0].second].demand].weight);
    return;
  }
  for (auto& [level, id] : fullest_) level = resources_[id].level();
  std::make_heap(fullest_.begin(), fullest_.end(), std::greater<>());
  std::sort(capped_.begin(), capped_.end());

  for (const auto& [cap_level, capped] : capped_) {
    while (flows_[capped].rising && !fullest_.empty() && fullest_.front().first < cap_level) {
      std::pop_heap(fullest_.begin(), fullest_.end(), std::greater<>());
      const Resource& resource = resources_[fullest_.back().second];
      if (resource.rising > 0 && resource.level() > fullest_.back().first) {
        fullest_.back().first = resource.level();
        std::push_heap(fullest_.begin(), fullest_.end(), std::greater<>());
        continue;
      }
      const double level = fullest_.back().first;
      fullest_.pop_back();
      if (resource.rising == 0) continue;
      for (const User& user : resource.users) {
        if (flows_[user.flow].rising) settle(user.flow, level * demands_[flows_[user.flow].demand].weight);
      }
    }
    if (flows_[capped].rising) settle(capped, demands_[flows_[capped].demand].cap);
  }
}

void Sharing::settle(FlowId id, double rate) {
  Flow& flow = flows_[id];
  const Demand& asked = demands_[flow.demand];
  flow.rising = false;
  flow.rate = rate;
  for (const Use& use : asked.uses) {
    Resource& resource = resources_[use.resource];
    if (!resource.reached) continue;
    resource.left -= use.per_unit * rate;
    // What rounding leaves of a full resource must not become a trickle for a lower priority.
    if (resource.left < resource.capacity * 1e-12) resource.left = 0;
    resource.draw -= use.per_unit * asked.weight;
    --resource.rising;
  }
}

}  // namespace hopcast::sim
