// What each back end makes of a request.
#pragma once

#include "hopcast/cost_models/experts/expert_group.hpp"

namespace hopcast::cost_models {

// Why the group cannot run it. Empty if it can.
std::string_view obstacle(const ExpertGroup& group, const traces::ExchangeSpec& exchange);

AggregateFlow exchange_flow(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                            const ExchangeRequest& request);

AggregateFlow all_to_all_flow(const ExpertGroup& group, const ExchangeRequest& request);
AggregateFlow all_gather_flow(const ExpertGroup& group, const ExchangeRequest& request);
// With zero SMs it takes as many as keep up with the links.
AggregateFlow deepep_flow(const ExpertGroup& group, const ExchangeRequest& request, int sms);
AggregateFlow low_latency_flow(const ExpertGroup& group, const ExchangeRequest& request);
AggregateFlow thunderep_flow(const ExpertGroup& group, const ExchangeRequest& request);
// The limit of very many copies, which is too slow to reach copy by copy.
AggregateFlow aggregated_flow(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                              const ExchangeRequest& request);

}  // namespace hopcast::cost_models
