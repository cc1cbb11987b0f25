#include "hopcast/serving/search/offers.hpp"

#include <algorithm>

#include "hopcast/serving/simulation/usual_errors.hpp"

namespace hopcast::serving {
namespace {

planner::FleetUse fleet_use(const ServingPlan& plan, const SearchedOffer& offer) {
  planner::FleetUse fleet = {
      .gpus = static_cast<double>(plan.deployment.gpus()), .error = usual_errors().throughput_range(), .least = 0};
  // A closed loop's clients take all that they can get.
  if (plan.load.concurrency == 0) fleet.use = plan.load.requests_per_s / plan.most_requests_per_s;
  for (const Pool& pool : plan.deployment.pools) fleet.least += pool.layout.gpus();
  if (offer.listing.pricing.purchase) fleet.unit = offer.scenario.cluster.type({}).gpu_count();
  return fleet;
}

}  // namespace

std::optional<double> SearchedOffer::price() const { return likely_price(scenario.cluster.gpu(0), listing.pricing); }

int paid_gpus(const ServingPlan& plan, const SearchedOffer& offer) {
  const topology::Cluster& cluster = offer.scenario.cluster;
  if (!offer.listing.pricing.purchase) return plan.deployment.gpus();
  return nodes_spanned(plan.deployment, cluster) * cluster.type({}).gpu_count();
}

void order_by_cost(SearchedOffer& offer) {
  std::vector<ServingPlan>& plans = offer.found.plans;
  const auto paid = [&](const ServingPlan& plan) { return paid_gpus(plan, offer); };
  const int most = offer.listing.most_gpus.value_or(topology::kMostGpus);
  std::erase_if(plans, [&](const ServingPlan& plan) { return paid(plan) > most; });
  std::ranges::stable_sort(plans, {}, paid);
}

planner::Bid bid_of(const SearchedOffer& offer, const cost_models::Profile& profile) {
  const topology::Cluster& cluster = offer.scenario.cluster;
  planner::Bid bid = {.name = offer.name,
                      .listing = offer.listing,
                      .cluster = cluster,
                      .is_guess = is_guessed(cluster.gpu(0), profile)};
  if (offer.found.plans.empty()) return bid;
  const ServingPlan& plan = offer.found.plans[0];
  bid.meets_goal = true;
  bid.nodes = nodes_spanned(plan.deployment, cluster);
  bid.gpus = gpus_needed(fleet_use(plan, offer));
  bid.gpus.likely = paid_gpus(plan, offer);
  bid.gpus.high = std::max(bid.gpus.high, bid.gpus.likely);
  bid.hours = planner::within(planner::kHoursInMonth);
  return bid;
}

std::optional<std::size_t> cheapest_offer(const std::vector<SearchedOffer>& offers,
                                          const cost_models::Profile& profile) {
  std::vector<planner::Bid> bids;
  bids.reserve(offers.size());
  for (const SearchedOffer& offer : offers) bids.push_back(bid_of(offer, profile));
  return winner_of(bids, planner::Merit::cost);
}

std::optional<double> cost_per_hour(const ServingPlan& plan, const SearchedOffer& offer) {
  const std::optional<double> price = offer.price();
  if (!price) return std::nullopt;
  return *price * paid_gpus(plan, offer);
}

std::optional<double> cost_per_million_tokens(const ServingPlan& plan, std::optional<double> cost_per_hour) {
  constexpr double kSecondsInHour = 3600;
  if (!cost_per_hour) return std::nullopt;
  return 1e6 * *cost_per_hour / (kSecondsInHour * plan.outcome.output_tokens_per_s);
}

}  // namespace hopcast::serving
