// From an exchange of a trace to what the back end is asked to move. A step and `moe` both go through this.
#pragma once

#include "hopcast/cost_models/experts/expert_group.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::cost_models {

// `packing` is the time over which the tokens become ready. A fused exchange runs within the experts' kernel.
ExchangeRequest request_of(const ExpertGroup& group, const traces::ExpertExchange& exchange,
                           const traces::ExpertTraffic& traffic, sim::Duration packing, bool is_fused);

// With a handshake only if the ranks must tell each other their counts first.
AggregateFlow flow_of(const ExpertGroup& group, const traces::ExpertExchange& exchange,
                      const traces::ExpertTraffic& traffic, const ExchangeRequest& request);

}  // namespace hopcast::cost_models
