#include "hopcast/planner/questions/bids.hpp"

#include <cmath>

#include "hopcast/planner/questions/uncertainty.hpp"

namespace hopcast::planner {
namespace {

Bid failed_bid(const Offer& offer) {
  return {.name = offer.name,
          .listing = listing_of(offer),
          .cluster = offer.scenario.cluster,
          .is_guess = has_guessed_gpu(offer.scenario)};
}

}  // namespace

Listing listing_of(const Offer& offer) {
  Listing listing = offer.listing;
  if (listing.cluster.empty()) listing.cluster = offer.name;
  if (!listing.pricing.rent && !listing.pricing.purchase) listing.pricing.rent = offer.price;
  return listing;
}

Merit merit_of(const TrainingGoal& goal, bool has_budget) {
  return (has_budget || goal.gpu_hours) && !goal.days ? Merit::time : Merit::cost;
}

double step_error(const TrainingSize& size, const Offer& offer) {
  return step_range(with_nodes(offer.scenario, size.nodes), size.plan).error;
}

Bid training_bid(const Offer& offer, const Frontier& frontier) {
  Bid bid = failed_bid(offer);
  if (!frontier.chosen) return bid;
  const TrainingSize& size = frontier.sizes[*frontier.chosen];
  bid.meets_goal = true;
  bid.nodes = size.nodes;
  bid.gpus = within(size.gpus);
  bid.hours = within(24 * size.days, step_error(size, offer));
  return bid;
}

Bid serving_bid(const Offer& offer, const Fleets& fleets, const ServingGoal& goal) {
  Bid bid = failed_bid(offer);
  if (!fleets.chosen) return bid;
  const Fleet& fleet = fleets.sizes[*fleets.chosen];
  bid.meets_goal = true;
  bid.nodes = std::llround(fleet.nodes * fleet.instances);
  bid.gpus = gpus_needed({.gpus = fleet.gpus(),
                          .use = goal.tokens_per_s / (fleet.instances * fleet.plan.tokens_per_s),
                          .error = step_range(with_nodes(offer.scenario, fleet.nodes), fleet.plan).error,
                          .unit = static_cast<double>(fleet.instance_gpus)});
  bid.hours = within(kHoursInMonth);
  return bid;
}

}  // namespace hopcast::planner
