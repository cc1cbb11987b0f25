#pragma once

#include "hopcast/sim/flow_list.hpp"

namespace hopcast::sim {

// A resource is dominated if every flow on it takes at least as large a share of some one other resource, as with
// the links in series from a GPU to its NIC. It can never fill first, so taking it out of the flows changes no rate.
void drop_dominated_uses(FlowList& list);

}  // namespace hopcast::sim
