// The few domains that stand for a very large communicator. If it has a degraded link, its domains must be alike.
#pragma once

#include "hopcast/cost_models/collectives/communicator_layout.hpp"

namespace hopcast::cost_models {

// About `count`, with their share of each type of node. They have no degraded link, if there are enough such.
CommunicatorLayout first_domains(const Platform& platform, const CommunicatorLayout& comm, int count);

// For each link of a node, the domain in which it is most degraded, among about `count` others. Trees have their roots
// at the ends, and less traffic there, so those domains keep their places. An odd number has other trees than an even.
CommunicatorLayout worst_domains(const Platform& platform, const CommunicatorLayout& comm, int count);

}  // namespace hopcast::cost_models
