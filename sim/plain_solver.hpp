#pragma once

#include <span>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

// The fair rate of each flow, by textbook progressive filling from scratch. Slow on purpose: it shares no code or
// shortcut with Sharing, and is the oracle that Sharing is tested against.
std::vector<double> solve_plainly(std::span<const double> capacities, std::span<const Demand> flows);

}  // namespace hopcast::sim
