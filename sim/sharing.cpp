#include "hopcast/sim/sharing.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace hopcast::sim {
namespace {

// Differences below this share are rounding.
constexpr double kRounding = 1e-12;

// What rounding leaves of a full resource must not become a trickle for a lower priority.
double unless_full(double left, double capacity) { return left < capacity * kRounding ? 0 : left; }

}  // namespace

bool Sharing::Resource::contended() const { return wanted > capacity * (1 + kRounding); }

ResourceId Sharing::add_resource(double capacity) {
  if (!(capacity > 0) || std::isinf(capacity)) throw std::invalid_argument("a capacity must be positive and finite");
  resources_.push_back({.capacity = capacity, .first_capacity = capacity});
  return resources_.size() - 1;
}

void Sharing::set_capacity(ResourceId id, double capacity) {
  if (!(capacity >= 0 && capacity <= resources_.at(id).first_capacity))
    throw std::invalid_argument("a capacity can be changed only to between zero and what it was at first");
  resources_[id].capacity = capacity;
  for (const User& user : resources_[id].users()) wait(user.flow);
}

DemandId Sharing::add_demand(Demand demand) {
  demands_.emplace_back();
  replace_demand(demands_.size() - 1, std::move(demand));
  return demands_.size() - 1;
}

void Sharing::replace_demand(DemandId id, Demand demand) {
  demand.uses = merged(std::move(demand.uses));
  for (const Use& use : demand.uses) {
    if (!(use.per_unit > 0)) throw std::invalid_argument("the use of a resource must be positive");
    demand.cap = std::min(demand.cap, resources_.at(use.resource).first_capacity / use.per_unit);
  }
  if (!(demand.weight > 0 && demand.cap > 0) || std::isinf(demand.cap)) {
    throw std::invalid_argument("a demand needs a positive weight, and a positive cap or a resource");
  }
  demands_[id] = std::move(demand);
}

FlowId Sharing::start(DemandId demand) {
  if (free_flows_.empty()) {
    free_flows_.push_back(flows_.size());
    flows_.emplace_back();
    places_.emplace_back();
  }
  const FlowId id = free_flows_.back();
  free_flows_.pop_back();

  const Demand& asked = demands_[demand];
  flows_[id] = {asked.uses, 0, asked.cap, asked.weight, demand, kNone, asked.priority, flows_[id].state};
  std::uint32_t index = 0;
  bool held_back = false;
  for (const Use& use : asked.uses) {
    Resource& resource = resources_[use.resource];
    const User user = {id, index++};
    if (resource.alone.flow == kNone && resource.crowd.empty()) {
      resource.alone = user;
    } else {
      if (resource.alone.flow != kNone) join_crowd(resource, std::exchange(resource.alone, {kNone, 0}));
      join_crowd(resource, user);
    }
    resource.wanted += use.per_unit * asked.cap;
    held_back |= resource.contended();
  }
  if (held_back) {
    wait(id);
  } else {
    flows_[id].rate = asked.cap;
    unhindered_.push_back(id);
  }
  return id;
}

void Sharing::stop(FlowId flow) {
  const double cap = flows_[flow].cap;
  std::uint32_t index = 0;
  for (const Use& use : flows_[flow].uses) {
    Resource& resource = resources_[use.resource];
    const User user = {flow, index++};
    if (resource.alone.flow == flow) {
      resource.alone.flow = kNone;
      resource.wanted = 0;
      continue;
    }
    if (resource.contended() && !std::exchange(resource.relieved, true)) relieved_.push_back(use.resource);
    leave_crowd(resource, user);
    // Starting again from zero keeps rounding errors from adding up.
    resource.wanted = resource.crowd.empty() ? 0 : resource.wanted - use.per_unit * cap;
  }
  flows_[flow].demand = kNone;
  free_flows_.push_back(flow);
}

void Sharing::join_crowd(Resource& resource, User user) {
  std::vector<std::uint32_t>& places = places_[user.flow];
  if (places.size() <= user.use) places.resize(flows_[user.flow].uses.size());
  places[user.use] = resource.crowd.size();
  resource.crowd.push_back(user);
}

void Sharing::leave_crowd(Resource& resource, User user) {
  const std::uint32_t place = places_[user.flow][user.use];
  const User moved = resource.crowd[place] = resource.crowd.back();
  places_[moved.flow][moved.use] = place;
  resource.crowd.pop_back();
}

void Sharing::wait(FlowId id) {
  if (std::exchange(flows_[id].state, State::waiting) != State::waiting) waiting_.push_back(id);
}

std::span<const FlowId> Sharing::update() {
  const bool all_wait = waiting_.size() >= flows_.size() - free_flows_.size() &&
                        std::ranges::none_of(waiting_, [&](FlowId id) { return flows_[id].demand == kNone; });
  for (const ResourceId id : relieved_) {
    resources_[id].relieved = false;
    if (all_wait) continue;
    for (const User& user : resources_[id].users()) {
      if (flows_[user.flow].bottleneck == id) wait(user.flow);
    }
  }
  relieved_.clear();

  opened_.clear();
  while (!waiting_.empty()) {
    int highest = flows_[waiting_.front()].priority;
    for (const FlowId id : waiting_) highest = std::max(highest, flows_[id].priority);
    solve(highest);
  }
  for (const FlowId id : unhindered_) {
    Flow& flow = flows_[id];
    if (flow.demand != kNone && std::exchange(flow.state, State::settled) == State::fixed) opened_.push_back(id);
  }
  unhindered_.clear();
  for (const FlowId id : opened_) flows_[id].state = State::fixed;
  return opened_;
}

// Progressive filling. The level rises for all the open flows together, and each stops at its cap or when one of its
// resources fills. A resource's filling level only rises as flows stop, so its place in the heap is renewed lazily.
void Sharing::solve(int priority) {
  std::size_t kept = 0;
  for (const FlowId id : waiting_) {
    if (flows_[id].demand == kNone) {
      flows_[id].state = State::fixed;
    } else if (flows_[id].priority == priority) {
      open(id);
    } else {
      waiting_[kept++] = id;
    }
  }
  waiting_.resize(kept);

  queue_stale(priority);
  while (rising_ > 0) {
    std::pop_heap(fillings_.begin(), fillings_.end());
    const Filling next = fillings_.back();
    fillings_.pop_back();
    const Resource& resource = resources_[next.resource];
    if (resource.rising > 0 && resource.level() <= next.level) fill(next.resource, priority);
    if (resource.stale) {
      queue_stale(priority);
    } else if (resource.rising > 0) {
      queue(next.resource);
    }
  }
  fillings_.clear();
  for (const ResourceId id : active_) resources_[id].active = resources_[id].surveyed = false;
  active_.clear();
}

// Gives the flow's rate back to its resources, so that it rises from nothing.
void Sharing::open(FlowId id) {
  Flow& flow = flows_[id];
  const double rate = flow.rate;
  const double weight = flow.weight;
  bool held_back = false;
  for (const Use& use : flow.uses) {
    Resource& resource = resources_[use.resource];
    if (!resource.active) {
      if (!resource.contended()) continue;
      resource.active = true;
      active_.push_back(use.resource);
    }
    held_back = true;
    if (!std::exchange(resource.stale, true)) stale_.push_back(use.resource);
    resource.left += use.per_unit * rate;
    resource.draw = (resource.rising++ == 0 ? 0 : resource.draw) + use.per_unit * weight;
  }
  flow.state = held_back ? State::rising : State::settled;
  flow.rate = held_back ? 0 : flow.cap;
  flow.bottleneck = kNone;
  rising_ += held_back;
  opened_.push_back(id);
}

void Sharing::queue_stale(int priority) {
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is walked
  for (std::size_t next = 0; next < stale_.size(); ++next) {
    if (!resources_[stale_[next]].surveyed) survey(stale_[next], priority);
  }
  for (const ResourceId id : stale_) {
    resources_[id].stale = false;
    queue(id);
  }
  stale_.clear();
}

// Opens the flows that the resource holds back, and finds what the others leave of it.
void Sharing::survey(ResourceId id, int priority) {
  Resource& resource = resources_[id];
  double left = resource.capacity;
  if (resource.rising < resource.users().size()) {
    for (const User& user : resource.users()) {
      const Flow& flow = flows_[user.flow];
      if (flow.priority < priority) {
        wait(user.flow);
      } else if (flow.bottleneck == id && flow.priority == priority) {
        open(user.flow);
      } else {
        left -= flow.uses[user.use].per_unit * flow.rate;
      }
    }
  }
  resource.left = unless_full(left, resource.capacity);
  resource.surveyed = true;
}

// Of all the resources this one fills first, unless it has flows that stop at their caps, or fixed flows that are
// faster than its level. Either kind makes room, and it is then queued again.
void Sharing::fill(ResourceId id, int priority) {
  const Resource& resource = resources_[id];
  const double level = resource.level();
  const std::uint32_t rising = resource.rising;
  faster_.clear();
  for (const User& user : resource.users()) {
    Flow& flow = flows_[user.flow];
    if (flow.state == State::rising) {
      if (flow.cap <= level * flow.weight) settle(flow, flow.cap, kNone);
    } else if (flow.state == State::fixed && flow.priority == priority &&
               flow.rate > level * flow.weight * (1 + kRounding)) {
      faster_.push_back(user);
    }
  }
  if (resource.rising < rising) return;
  if (!faster_.empty()) return open_faster(resource);
  for (const User& user : resource.users()) {
    Flow& flow = flows_[user.flow];
    if (flow.state == State::rising) settle(flow, level * flow.weight, id);
  }
}

// Opening the faster flows raises the level, and some may then be faster no longer. Those stay as they are.
void Sharing::open_faster(const Resource& resource) {
  while (faster_.size() > 1) {
    double left = resource.left;
    double draw = resource.draw;
    for (const User& user : faster_) {
      const Flow& flow = flows_[user.flow];
      left += flow.uses[user.use].per_unit * flow.rate;
      draw += flow.uses[user.use].per_unit * flow.weight;
    }
    const auto slower = std::partition(faster_.begin(), faster_.end(), [&](const User& user) {
      return flows_[user.flow].rate * draw > left * flows_[user.flow].weight;
    });
    if (slower == faster_.begin() || slower == faster_.end()) break;
    faster_.erase(slower, faster_.end());
  }
  for (const User& user : faster_) open(user.flow);
}

void Sharing::settle(Flow& flow, double rate, ResourceId bottleneck) {
  flow.state = State::settled;
  flow.rate = rate;
  flow.bottleneck = bottleneck;
  --rising_;
  const double weight = flow.weight;
  for (const Use& use : flow.uses) {
    Resource& resource = resources_[use.resource];
    if (!resource.active) continue;
    resource.left = unless_full(resource.left - use.per_unit * rate, resource.capacity);
    resource.draw -= use.per_unit * weight;
    --resource.rising;
  }
}

void Sharing::queue(ResourceId id) {
  fillings_.push_back({resources_[id].level(), id});
  std::push_heap(fillings_.begin(), fillings_.end());
}

}  // namespace hopcast::sim
