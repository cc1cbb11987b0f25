// The fair rates of demand.hpp for flows of one priority, all solved afresh each time.
//
// With many flows a solve waits mostly on memory, so they are kept in flat arrays and in single precision. Rates are
// good to about a millionth, and each costs a fraction of what it does in Sharing.
#pragma once

#include <span>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

class BatchSolver {
 public:
  explicit BatchSolver(std::span<const double> capacities);

  // Flows are numbered in order of adding. A demand must name each of its resources once.
  void add(const Demand& demand);
  void remove(std::uint32_t flow);
  void set_weight(std::uint32_t flow, float weight);

  // Takes each flow's cap, in place of its demand's, and overwrites it with its rate.
  void solve(std::span<float> rates);

  // Numbers the flows anew, in the order in which the last solve came to them, so that the next ones find them side
  // by side. No flow may have been added since. Returns their old numbers.
  std::vector<std::uint32_t> renumber();

 private:
  struct Flow {
    std::uint32_t begin;  // in uses_; the next flow's is its end
    float weight;
  };
  struct FlatUse {
    ResourceId resource;
    float per_unit;
  };
  struct Load {
    double left = 0;
    double draw = 0;  // per unit of level, by the flows still rising
    std::uint32_t rising = 0;

    // Rounding may leave either sum just below zero.
    double level() const { return draw > 0 ? left / draw : kUnlimited; }
  };

  std::span<const FlatUse> uses_of(std::uint32_t flow) const;
  void look_ahead(double level, std::span<const float> caps);
  void fill(ResourceId id, double level, std::span<float> rates);
  void settle(std::uint32_t flow, double rate);

  std::vector<Flow> flows_ = {{0, 0}};
  std::vector<FlatUse> uses_;
  std::vector<std::uint64_t> present_;             // a bit for each flow
  std::vector<std::vector<std::uint32_t>> users_;  // by resource, with the flows that were removed
  std::vector<ResourceId> used_;
  std::vector<Load> full_loads_;  // with every flow rising from nothing
  // Scratch of one solve.
  std::vector<Load> loads_;
  std::vector<std::uint64_t> rising_;
  std::vector<std::uint32_t> filled_;
  std::vector<std::uint32_t> order_;  // of settling
  double horizon_ = 0;
  std::vector<std::pair<float, std::uint32_t>> capped_;  // the levels of the caps below the horizon, highest first
};

}  // namespace hopcast::sim
