// The aggregated back end's buffers: when each is flushed, and what its copy costs.
#pragma once

#include "hopcast/cost_models/experts/expert_group.hpp"
#include "hopcast/cost_models/links/copy_route.hpp"

namespace hopcast::cost_models {

// One sender's buffer for one destination, into which tokens come at an even rate.
struct Buffering {
  double batch = 1;        // tokens in a flush, but for the last
  double flush_after = 0;  // from a batch's first token to its flush, in gaps between tokens
};

// For the pairs with `holder`, the member that has the experts, if `tokens` come over `packing`.
Buffering buffering(const traces::ExchangeSpec& exchange, const ExchangeRequest& request, int holder, double tokens,
                    sim::Duration packing);

// A copy's legs follow each other, each with the whole of it.
std::vector<Leg> legs_between(const ExpertGroup& group, const traces::ExchangeSpec& exchange, int from, int to,
                              sim::Bytes size);

// The sender's host thread finds the route, unless it is cached, and issues each leg.
sim::Duration issue_time(const Profile& profile, const traces::ExchangeSpec& exchange, double legs);

}  // namespace hopcast::cost_models
