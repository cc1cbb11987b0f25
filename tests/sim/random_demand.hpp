#pragma once

#include "hopcast/sim/demand.hpp"
#include "tests/testing.hpp"

namespace hopcast::testing {

inline sim::Demand random_demand(Random& random, int resources) {
  sim::Demand demand;
  for (int uses = random.integer(1, 4); uses > 0; --uses) {
    demand.uses.push_back({static_cast<sim::ResourceId>(random.integer(0, resources - 1)), random.real(0.5, 2)});
  }
  if (random.chance(0.4)) demand.cap = random.real(0.5, 20);
  if (random.chance(0.5)) demand.weight = random.real(0.5, 8);
  if (random.chance(0.2)) demand.priority = random.integer(1, 2);
  return demand;
}

}  // namespace hopcast::testing
