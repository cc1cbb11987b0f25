// What serving costs on each of several kinds of cluster. Money is in any one unit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/questions/ranking.hpp"
#include "hopcast/serving/search/search.hpp"

namespace hopcast::serving {

struct SearchedOffer {
  std::string name;
  Scenario scenario;
  planner::Listing listing;  // all offers have a price, or else none and are compared by GPUs
  ServingSearch found;

  // Of a GPU-hour, with its power.
  std::optional<double> price() const;
};

// Only the GPUs that a plan uses are rented, but whole nodes are bought.
int paid_gpus(const ServingPlan& plan, const SearchedOffer& offer);

// Puts the offer's plans in order of their cost, and drops those that the vendor cannot supply.
void order_by_cost(SearchedOffer& offer);

// The offer whose first plan costs the least. Empty if none has a plan.
std::optional<std::size_t> cheapest_offer(const std::vector<SearchedOffer>& offers,
                                          const cost_models::Profile& profile);

// That of its first plan, for a month.
planner::Bid bid_of(const SearchedOffer& offer, const cost_models::Profile& profile);

// Each is empty if the offer has no price. The tokens are those put out under the load that the plan was tried with.
std::optional<double> cost_per_hour(const ServingPlan& plan, const SearchedOffer& offer);
std::optional<double> cost_per_million_tokens(const ServingPlan& plan, std::optional<double> cost_per_hour);

}  // namespace hopcast::serving
