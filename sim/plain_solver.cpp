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

}  // namespace hopcast::sim
