// A cluster's resources by where they are: in a node, or among the uplinks of a row of leaves or of a pod.
//
// Two groups of one shape are wired alike, each on its own units, so only one of them need be priced.
#pragma once

#include <span>
#include <vector>

#include "hopcast/cost_models/links/machine.hpp"
#include "hopcast/sim/symmetry.hpp"

namespace hopcast::planner {

struct ResourceIndex {
  std::uint32_t site = 0;
  std::uint32_t index = 0;  // within it
};

// Refers to the machine. Safe to share between threads.
class TopologyUnits {
 public:
  explicit TopologyUnits(const cost_models::Machine& machine);

  std::size_t count() const { return colours_.size(); }
  // The same for units with the same resources.
  sim::Colour colour(std::uint32_t unit) const { return colours_[unit]; }
  ResourceIndex index_of(cost_models::ResourceId resource) const;
  cost_models::ResourceId resource_at(ResourceIndex resource_index) const;

  // Everything about a group that its algorithm graph depends on. `units` become those that it touches, in an order
  // that groups of one shape share.
  sim::Colour shape(std::span<const topology::Rank> members, std::vector<std::uint32_t>& units) const;

 private:
  struct RankLocation {
    std::uint32_t node = 0;
    std::uint32_t gpu = 0;
    std::uint32_t domain = 0;
    std::uint32_t leaf = 0;  // these two are units
    std::uint32_t pod = 0;
  };

  const cost_models::Machine& machine_;
  std::vector<RankLocation> locations_;           // by rank
  std::vector<cost_models::ResourceId> wires_;    // the first of each unit, and the end
  std::vector<cost_models::ResourceId> engines_;  // the first of each node's GPUs' own resources
  std::vector<sim::Colour> colours_;
};

}  // namespace hopcast::planner
