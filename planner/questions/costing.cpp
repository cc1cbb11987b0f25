#include "hopcast/planner/questions/costing.hpp"

#include <algorithm>

#include "hopcast/planner/questions/bids.hpp"

namespace hopcast::planner {
namespace {

void refuse_mixed_units(const std::vector<Offer>& offers) {
  const auto priced = std::ranges::count_if(offers, [](const Offer& offer) { return offer.price.has_value(); });
  if (priced > 0 && priced < std::ssize(offers)) throw input::Error("price", "give one for every offer, or for none");
}

// Each offer has an equal part of the progress.
SearchOptions for_offer(SearchOptions options, std::size_t index, std::size_t count) {
  if (options.progress)
    options.progress = [whole = options.progress, index, count](double share) { whole((index + share) / count); };
  return options;
}

// The GPU-hours in which no failure or checkpoint stops the job, by the part of the step that takes them.
double gpu_hours_in(const TrainingSize& size, StepPart part) {
  return size.gpu_hours() * size.goodput.share * (breakdown_of(size.plan.step.split).at(part) / size.plan.step.time);
}

double lost_gpu_hours(const TrainingSize& size) { return size.gpu_hours() * (1 - size.goodput.share); }

}  // namespace

const TrainingSize* TrainingQuote::best() const {
  return winner ? &frontiers[*winner].sizes[frontiers[*winner].chosen.value()] : nullptr;
}

TrainingQuote quote_training(const std::vector<Offer>& offers, TrainingGoal goal, std::optional<double> budget,
                             const SearchOptions& options,
                             const std::function<void(const Offer&, const Frontier&)>& sized) {
  refuse_mixed_units(offers);
  TrainingQuote quote;
  std::vector<Bid> bids;
  const int most_gpus = goal.most_gpus;
  for (const Offer& offer : offers) {
    goal.wants_cheapest = goal.wants_cheapest || offers.size() > 1 || (offer.price && goal.days);
    goal.most_gpus = std::min(most_gpus, offer.listing.most_gpus.value_or(most_gpus));
    if (budget && !offer.price) throw input::Error("budget", "this needs the price of a GPU-hour");
    if (budget) goal.gpu_hours = *budget / offer.price.value_or(1);
    const std::size_t index = quote.frontiers.size();
    const Frontier& frontier =
        quote.frontiers.emplace_back(size_training(offer.scenario, goal, for_offer(options, index, offers.size())));
    if (sized) sized(offer, frontier);
    bids.push_back(training_bid(offer, frontier));
  }
  quote.winner = winner_of(bids, merit_of(goal, budget.has_value()));
  return quote;
}

const Fleet* ServingQuote::best() const {
  return winner ? &fleets[*winner].sizes[fleets[*winner].chosen.value()] : nullptr;
}

ServingQuote quote_serving(const std::vector<Offer>& offers, const ServingGoal& goal, const SearchOptions& options,
                           const std::function<void(const Offer&, const Fleets&)>& sized) {
  refuse_mixed_units(offers);
  ServingQuote quote;
  std::vector<Bid> bids;
  for (const Offer& offer : offers) {
    const std::size_t index = quote.fleets.size();
    Fleets& fleets =
        quote.fleets.emplace_back(size_serving(offer.scenario, goal, for_offer(options, index, offers.size())));
    // The chosen fleet is the smallest, so no other is within a limit that it passes.
    if (fleets.chosen && offer.listing.most_gpus && fleets.sizes[*fleets.chosen].gpus() > *offer.listing.most_gpus)
      fleets.chosen.reset();
    if (sized) sized(offer, fleets);
    bids.push_back(serving_bid(offer, fleets, goal));
  }
  quote.winner = winner_of(bids, Merit::cost);
  return quote;
}

std::optional<double> cost_of(const TrainingSize& size, const Offer& offer) {
  if (!offer.price) return std::nullopt;
  return size.gpu_hours() * *offer.price;
}

std::optional<double> cost_per_hour(const Fleet& fleet, const Offer& offer) {
  if (!offer.price) return std::nullopt;
  return fleet.gpus() * *offer.price;
}

std::optional<double> cost_per_million_tokens(const Fleet& fleet, const Offer& offer, const ServingGoal& goal) {
  const std::optional<double> hourly = cost_per_hour(fleet, offer);
  if (!hourly) return std::nullopt;
  const double tokens_per_hour = goal.tokens_per_s * 3600;
  return *hourly / tokens_per_hour * 1e6;
}

std::optional<StepPart> dearest_part(const TrainingSize& frugal, const TrainingSize& dear) {
  std::optional<StepPart> dearest;
  double most = lost_gpu_hours(dear) - lost_gpu_hours(frugal);
  for (const auto& [part, time] : breakdown_of(dear.plan.step.split)) {
    const double growth = gpu_hours_in(dear, part) - gpu_hours_in(frugal, part);
    if (growth <= most) continue;
    most = growth;
    dearest = part;
  }
  return dearest;
}

}  // namespace hopcast::planner
