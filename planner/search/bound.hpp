// A step time that no replay of a trace can beat, at a small part of a replay's cost.
//
// It follows one rank of each program through its calls, with every link to itself and no peer ever late for
// a collective. They are the first ranks, or those of a pipeline that has a flaw. A layer is timed once and then
// counted.
#pragma once

#include <map>
#include <vector>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/planner/replay/priced_group.hpp"

namespace hopcast::planner {

// Without the host, launches cost nothing.
sim::Duration lower_bound(const traces::Trace& trace, PriceBook& book, bool with_host = true);

// What a block takes of its GPU's time and of its host's, however far the host is ahead.
struct BlockBound {
  sim::Duration gpu;
  sim::Duration host;
};

// Of each block of a trace that receives nothing, on one rank, with its GPU at `speed` of what it is.
std::vector<BlockBound> block_bounds(const traces::Trace& trace, PriceBook& book, traces::Rank rank, double speed);

// With the constants of kernels, hosts and jobs from `compute`, so that a fit of those need not price the traffic
// again.
sim::Duration lower_bound(const traces::Trace& trace, PriceBook& book, const cost_models::Profile& compute);

}  // namespace hopcast::planner
