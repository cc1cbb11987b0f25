#pragma once

#include <span>
#include <vector>

#include "hopcast/sim/flow_list.hpp"

namespace hopcast::sim {

// The fair rate of each flow, by textbook progressive filling from scratch. Slow on purpose: it shares no code or
// shortcut with Sharing, and is the oracle that Sharing is tested against.
std::vector<double> solve_plainly(std::span<const double> capacities, std::span<const Demand> flows);

// Steps from each start or finish to the next, solving everything afresh. The oracle of Engine and finish_times.
std::vector<Duration> finish_plainly(const FlowList& list);

}  // namespace hopcast::sim
