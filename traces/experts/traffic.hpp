#pragma once

#include <memory>

#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/experts/routing.hpp"

namespace hopcast::traces {

// What a trace's expert exchanges carry. Safe to share between threads.
class ExpertTraffic {
 public:
  ExpertTraffic(const Model& model, const ExchangeSpec& exchange, std::shared_ptr<const RoutingSpec> routing, int ep)
      : experts_(model.experts),
        hidden_(model.routed_width()),
        exchange_(exchange),
        routing_(std::move(routing)),
        ep_(ep) {}

  const ExchangeSpec& exchange() const { return exchange_; }
  const RoutingSpec& routing() const { return *routing_; }
  sim::Bytes token(Phase phase) const { return token_bytes(exchange_, phase, hidden_, experts_.top_k); }

  // Groups that lie alike on their nodes share one sample of tokens.
  const Fanout& fanout(const std::vector<int>& node_of_rank, double tokens, Wave wave = {}) const;

 private:
  Experts experts_;
  int hidden_;
  ExchangeSpec exchange_;
  std::shared_ptr<const RoutingSpec> routing_;
  int ep_;
};

}  // namespace hopcast::traces
