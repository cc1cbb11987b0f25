#include "hopcast/cost_models/experts/exchange_request.hpp"

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/traces/experts/load.hpp"

namespace hopcast::cost_models {

ExchangeRequest request_of(const ExpertGroup& group, const traces::ExpertExchange& exchange,
                           const traces::ExpertTraffic& traffic, sim::Duration packing, bool is_fused) {
  const traces::Backend backend = traffic.exchange().backend;
  const traces::Fanout& fanout = traffic.fanout(group.nodes(), exchange.tokens, exchange.wave);
  return {.phase = exchange.phase,
          .tokens = exchange.tokens,
          .token = traffic.token(exchange.phase),
          .to_rank = copies_of(backend, fanout, is_fused),
          .to_node = fanout.to_node,
          .packing = packing,
          .fused = is_fused};
}

AggregateFlow flow_of(const ExpertGroup& group, const traces::ExpertExchange& exchange,
                      const traces::ExpertTraffic& traffic, const ExchangeRequest& request) {
  AggregateFlow flow = exchange_flow(group, traffic.exchange(), request);
  // Counts are exchanged once, before the first dispatch. Padding fixes those of an all-to-all, but DeepEP sends only
  // the real tokens.
  const bool is_first = exchange.phase == traces::kDispatch && exchange.wave.index == 0;
  const bool has_fixed_counts =
      traffic.routing().pad_to_capacity && traffic.exchange().backend == traces::Backend::all_to_all;
  if (!is_first || has_fixed_counts) flow.handshake = {};
  return flow;
}

}  // namespace hopcast::cost_models
