#pragma once

#include <unordered_map>

#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// How long each wire was busy. Of nodes that nothing tells apart, only the first has its wires here.
using WireTimes = std::unordered_map<topology::WireId, sim::Duration>;
WireTimes wire_times(const planner::FinishedRun& run);

// What page/machine.js draws: the devices and links of the busiest nodes, with each link's load over a step.
Json node_loads(const topology::Cluster& cluster, const WireTimes& times, sim::Duration step);

}  // namespace hopcast::tools
