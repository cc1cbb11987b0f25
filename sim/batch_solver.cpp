#include "hopcast/sim/batch_solver.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <utility>

namespace hopcast::sim {
namespace {

std::uint64_t bit_of(std::uint32_t flow) { return std::uint64_t{1} << (flow % 64); }
bool has_bit(const std::vector<std::uint64_t>& bits, std::uint32_t flow) {
  return (bits[flow / 64] >> (flow % 64)) & 1;
}

void for_each_bit(const std::vector<std::uint64_t>& bits, auto visit) {
  for (std::size_t word = 0; word < bits.size(); ++word) {
    for (std::uint64_t rest = bits[word]; rest != 0; rest &= rest - 1) visit(64 * word + std::countr_zero(rest));
  }
}

}  // namespace

BatchSolver::BatchSolver(std::span<const double> capacities) : users_(capacities.size()), loads_(capacities.size()) {
  full_loads_.reserve(capacities.size());
  for (const double capacity : capacities) full_loads_.push_back({.left = capacity});
}

std::span<const BatchSolver::FlatUse> BatchSolver::uses_of(std::uint32_t flow) const {
  return {uses_.data() + flows_[flow].begin, uses_.data() + flows_[flow + 1].begin};
}

void BatchSolver::add(const Demand& demand) {
  const std::uint32_t flow = flows_.size() - 1;
  for (const Use& use : demand.uses) {
    if (users_.at(use.resource).empty()) used_.push_back(use.resource);
    users_[use.resource].push_back(flow);
    ++full_loads_[use.resource].rising;
    uses_.push_back({use.resource, static_cast<float>(use.per_unit)});
  }
  flows_.push_back({static_cast<std::uint32_t>(uses_.size()), 0});
  set_weight(flow, demand.weight);
  present_.resize(flow / 64 + 1);
  present_.back() |= bit_of(flow);
}

void BatchSolver::remove(std::uint32_t flow) {
  set_weight(flow, 0);
  for (const FlatUse& use : uses_of(flow)) --full_loads_[use.resource].rising;
  present_[flow / 64] &= ~bit_of(flow);
}

void BatchSolver::set_weight(std::uint32_t flow, float weight) {
  const double change = static_cast<double>(weight) - std::exchange(flows_[flow].weight, weight);
  for (const FlatUse& use : uses_of(flow)) full_loads_[use.resource].draw += use.per_unit * change;
}

// Progressive filling. A resource's level only rises as flows settle, so its place in the heap is renewed lazily.
void BatchSolver::solve(std::span<float> rates) {
  std::vector<std::pair<double, ResourceId>> levels;
  for (const ResourceId id : used_) {
    loads_[id] = full_loads_[id];
    if (loads_[id].rising > 0) levels.emplace_back(loads_[id].level(), id);
  }
  std::priority_queue lowest(std::greater<>(), std::move(levels));
  rising_ = present_;
  horizon_ = 0;
  capped_.clear();
  order_.clear();
  while (!lowest.empty()) {
    const auto [level, id] = lowest.top();
    lowest.pop();
    const Load& load = loads_[id];
    if (load.rising == 0) continue;
    if (load.level() <= level) {
      if (level > horizon_) look_ahead(level, rates);
      for (; !capped_.empty() && capped_.back().first <= level; capped_.pop_back()) {
        const std::uint32_t flow = capped_.back().second;
        if (has_bit(rising_, flow)) settle(flow, rates[flow]);
      }
    }
    if (load.level() <= level) {
      fill(id, level, rates);
    } else if (load.rising > 0) {
      lowest.emplace(load.level(), id);
    }
  }
}

std::vector<std::uint32_t> BatchSolver::renumber() {
  std::vector<std::uint32_t> order = std::move(order_);
  // Those that are still rising have no resource.
  for_each_bit(rising_, [&](std::uint32_t flow) { order.push_back(flow); });
  std::erase_if(order, [&](std::uint32_t flow) { return !has_bit(present_, flow); });

  std::vector<Flow> flows;
  std::vector<FlatUse> uses;
  flows.reserve(order.size() + 1);
  uses.reserve(uses_.size());
  for (const ResourceId id : used_) users_[id].clear();
  for (const std::uint32_t old : order) {
    flows.push_back({static_cast<std::uint32_t>(uses.size()), flows_[old].weight});
    for (const FlatUse& use : uses_of(old)) {
      uses.push_back(use);
      users_[use.resource].push_back(flows.size() - 1);
    }
  }
  flows.push_back({static_cast<std::uint32_t>(uses.size()), 0});
  flows_ = std::move(flows);
  uses_ = std::move(uses);
  std::erase_if(used_, [&](ResourceId id) { return users_[id].empty(); });
  present_.assign(order.size() / 64, ~std::uint64_t{0});
  present_.push_back(bit_of(order.size()) - 1);
  return order;
}

// Few flows meet their caps, so only those near the level are sorted.
void BatchSolver::look_ahead(double level, std::span<const float> caps) {
  constexpr double kReach = 1.5;
  horizon_ = kReach * level;
  capped_.clear();
  for_each_bit(rising_, [&](std::uint32_t flow) {
    if (caps[flow] <= horizon_ * flows_[flow].weight) capped_.emplace_back(caps[flow] / flows_[flow].weight, flow);
  });
  std::ranges::sort(capped_, std::greater<>());
}

// In passes without branches, so that the scattered flows are fetched side by side.
void BatchSolver::fill(ResourceId id, double level, std::span<float> rates) {
  filled_.resize(std::max(filled_.size(), users_[id].size()));
  std::size_t count = 0;
  for (const std::uint32_t flow : users_[id]) {
    filled_[count] = flow;
    count += has_bit(rising_, flow);
  }
  const std::span flows(filled_.data(), count);
  for (const std::uint32_t flow : flows) {
    rates[flow] = level * flows_[flow].weight;
    __builtin_prefetch(&uses_[flows_[flow].begin]);
  }
  for (const std::uint32_t flow : flows) settle(flow, level * flows_[flow].weight);
}

void BatchSolver::settle(std::uint32_t flow, double rate) {
  rising_[flow / 64] &= ~bit_of(flow);
  order_.push_back(flow);
  const double weight = flows_[flow].weight;
  for (const FlatUse& use : uses_of(flow)) {
    Load& load = loads_[use.resource];
    load.left -= use.per_unit * rate;
    load.draw -= use.per_unit * weight;
    --load.rising;
  }
}

}  // namespace hopcast::sim
