#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/experts/routing.hpp"

namespace hopcast::traces {

// What a trace's expert exchanges carry. Safe to share between threads.
class ExpertTraffic {
 public:
  ExpertTraffic(const Model& model, const ExchangeSpec& exchange, std::shared_ptr<const RoutingSpec> routing, int ep)
      : experts_(model.experts), hidden_(model.hidden), exchange_(exchange), routing_(std::move(routing)), ep_(ep) {}

  const ExchangeSpec& exchange() const { return exchange_; }
  const RoutingSpec& routing() const { return *routing_; }
  sim::Bytes token(Phase phase) const { return token_bytes(exchange_, phase, hidden_, experts_.top_k); }

  // Groups that lie alike on their nodes share one sample of tokens.
  const Fanout& fanout(const std::vector<int>& node_of_rank, double tokens) const {
    const std::scoped_lock lock(mutex_);
    const auto [known, is_new] = fanouts_.try_emplace({node_of_rank, tokens});
    if (is_new)
      known->second = Routing(place_experts(*routing_, experts_, ep_, tokens), experts_, node_of_rank).fanout();
    return known->second;
  }

 private:
  Experts experts_;
  int hidden_;
  ExchangeSpec exchange_;
  std::shared_ptr<const RoutingSpec> routing_;
  int ep_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::vector<int>, double>, Fanout> fanouts_;
};

}  // namespace hopcast::traces
