#include "hopcast/sim/plain_solver.hpp"

#include <algorithm>
#include <functional>
#include <map>

namespace hopcast::sim {

std::vector<double> solve_plainly(std::span<const double> capacities, std::span<const Demand> flows) {
  constexpr double kFull = 1e-12;
  std::map<int, std::vector<std::size_t>, std::greater<>> by_priority;
  for (std::size_t f = 0; f < flows.size(); ++f) by_priority[flows[f].priority].push_back(f);

  std::vector<double> rates(flows.size());
  std::vector<double> left(capacities.begin(), capacities.end());
  for (auto& [priority, rising] : by_priority) {
    while (!rising.empty()) {
      // Raise every rising flow in proportion to its weight, until a resource fills or a cap is met.
      std::vector<double> draw(left.size());
      double rise = kUnlimited;
      for (const std::size_t f : rising) {
        rise = std::min(rise, (flows[f].cap - rates[f]) / flows[f].weight);
        for (const Use& use : flows[f].uses) draw[use.resource] += use.per_unit * flows[f].weight;
      }
      for (std::size_t r = 0; r < left.size(); ++r) {
        if (draw[r] > 0) rise = std::min(rise, std::max(left[r], 0.0) / draw[r]);
      }
      for (std::size_t r = 0; r < left.size(); ++r) left[r] -= rise * draw[r];
      for (const std::size_t f : rising) rates[f] += rise * flows[f].weight;

      const auto is_full = [&](const Use& use) { return left[use.resource] <= kFull * capacities[use.resource]; };
      std::erase_if(rising, [&](std::size_t f) {
        return rates[f] >= flows[f].cap * (1 - kFull) ||
               std::any_of(flows[f].uses.begin(), flows[f].uses.end(), is_full);
      });
    }
  }
  return rates;
}

std::vector<Duration> finish_plainly(const FlowList& list) {
  constexpr double kNothing = 1e-12;
  std::multimap<double, std::size_t> to_start;
  for (std::size_t f = 0; f < list.flows.size(); ++f) to_start.emplace(list.flows[f].start.seconds(), f);

  std::multimap<double, CapacityChange> to_change;
  for (const CapacityChange& change : list.changes) to_change.emplace(change.time.seconds(), change);

  std::vector<double> capacities = list.capacities;
  std::vector<Duration> finishes(list.flows.size());
  std::vector<std::size_t> running;
  std::vector<Demand> demands;
  std::vector<double> left;
  for (double now = 0; !to_start.empty() || !running.empty();) {
    for (; !to_start.empty() && to_start.begin()->first <= now; to_start.erase(to_start.begin())) {
      running.push_back(to_start.begin()->second);
      demands.push_back(list.flows[running.back()].demand);
      left.push_back(list.flows[running.back()].amount);
    }
    for (; !to_change.empty() && to_change.begin()->first <= now; to_change.erase(to_change.begin()))
      capacities[to_change.begin()->second.resource] = to_change.begin()->second.capacity;
    const std::vector<double> rates = solve_plainly(capacities, demands);
    double step = to_start.empty() ? kUnlimited : to_start.begin()->first - now;
    if (!to_change.empty()) step = std::min(step, to_change.begin()->first - now);
    for (std::size_t i = 0; i < running.size(); ++i) step = std::min(step, left[i] / rates[i]);
    now += step;
    for (std::size_t i = running.size(); i-- > 0;) {
      left[i] -= rates[i] * step;
      if (left[i] > kNothing * list.flows[running[i]].amount) continue;
      finishes[running[i]] = seconds(now);
      running.erase(running.begin() + i);
      demands.erase(demands.begin() + i);
      left.erase(left.begin() + i);
    }
  }
  return finishes;
}

}  // namespace hopcast::sim
