// What a rank asks of its host: offloaded state, the CPU's optimizer, and samples.
#pragma once

#include "hopcast/cost_models/links/aggregate_flow.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::cost_models {

// For all the members of a group at once.
AggregateFlow host_flow(const Machine& machine, std::span<const Rank> members, const traces::HostTransfer& transfer,
                        const traces::InputPipeline& input);

}  // namespace hopcast::cost_models
