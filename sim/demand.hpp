// What a flow asks of the resources that it shares with others.
//
// Flow f runs at a rate x_f, in its own units per second: payload bytes for a transfer, seconds of work for a
// kernel. Rates obey
//
//     sum over f of per_unit(f, r) x_f <= capacity(r)   for each resource r,      0 <= x_f <= cap(f),
//
// and are weighted max-min fair: no x_f / weight(f) can rise without lowering one that is already no larger.
// A higher priority is served first, and lower ones share what it leaves.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "hopcast/sim/units.hpp"

namespace hopcast::sim {

using ResourceId = std::uint32_t;
using DemandId = std::uint32_t;
using FlowId = std::uint32_t;

// Stands for "no such thing" in any of this folder's ids.
inline constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

struct Use {
  ResourceId resource = kNone;
  double per_unit = 1;
};

struct Demand {
  std::vector<Use> uses;
  double cap = kUnlimited;
  double weight = 1;
  int priority = 0;
};

// One use per resource, in order of resource.
std::vector<Use> merged(std::vector<Use> uses);

}  // namespace hopcast::sim
