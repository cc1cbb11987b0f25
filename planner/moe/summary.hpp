#pragma once

#include "hopcast/planner/moe/layer.hpp"

namespace hopcast::planner {

// The least value that `share` of the tokens do not exceed.
sim::Duration quantile(const std::vector<LatencyRange>& ranges, double share);

// Fills in the result's latencies, phases and links, once it has its time.
void summarise(LayerResult& result, const traces::ByPhase<Carried>& carried, const MoeLayer& layer);

}  // namespace hopcast::planner
