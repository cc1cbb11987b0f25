// Each offer's part of a quote, in the terms in which offers are ranked.
#pragma once

#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/planner/questions/ranking.hpp"

namespace hopcast::planner {

// An offer that has only a price is rented at that.
Listing listing_of(const Offer& offer);

// With a budget and no deadline, the fastest offer wins.
Merit merit_of(const TrainingGoal& goal, bool has_budget);

// The likely error of the step time at this size, as a share of it.
double step_error(const TrainingSize& size, const Offer& offer);

Bid training_bid(const Offer& offer, const Frontier& frontier);
// For a month.
Bid serving_bid(const Offer& offer, const Fleets& fleets, const ServingGoal& goal);

}  // namespace hopcast::planner
