// Which of several clusters meets a goal for the least money, and at what size. Money is in any one unit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/breakdown.hpp"
#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/planner/questions/pricing.hpp"

namespace hopcast::planner {

// Any number of the scenario's nodes.
struct Offer {
  std::string name;
  Scenario scenario;
  std::optional<double> price;  // of a GPU-hour; all offers have one, or else none and are compared by GPU-hours
  Listing listing = {};         // if it has a pricing, `price` is what that comes to
};

struct TrainingQuote {
  std::vector<Frontier> frontiers;    // by offer
  std::optional<std::size_t> winner;  // the offer; none if no size of any meets the goal

  // Null if there is no winner.
  const TrainingSize* best() const;
};

// With only a budget, the fastest size of any offer wins, and otherwise the cheapest. A lone offer is the exception: it
// is sized as by size_training, unless it has both a price and a deadline.
//
// `budget` takes the place of the goal's gpu_hours. Throws input::Error if there is one and an offer has no price.
// `sized` is told of each offer as it ends.
TrainingQuote quote_training(const std::vector<Offer>& offers, TrainingGoal goal, std::optional<double> budget,
                             const SearchOptions& options,
                             const std::function<void(const Offer&, const Frontier&)>& sized = {});

struct ServingQuote {
  std::vector<Fleets> fleets;  // by offer
  std::optional<std::size_t> winner;

  const Fleet* best() const;
};

ServingQuote quote_serving(const std::vector<Offer>& offers, const ServingGoal& goal, const SearchOptions& options,
                           const std::function<void(const Offer&, const Fleets&)>& sized = {});

// Each is empty if the offer has no price.
std::optional<double> cost_of(const TrainingSize& size, const Offer& offer);
std::optional<double> cost_per_hour(const Fleet& fleet, const Offer& offer);
// Of the tokens that are asked for, so that an instance left idle counts against it.
std::optional<double> cost_per_million_tokens(const Fleet& fleet, const Offer& offer, const ServingGoal& goal);

// The part of a step whose GPU-hours grow the most from one size to another. It is empty if failures and checkpoints
// grow more.
std::optional<StepPart> dearest_part(const TrainingSize& frugal, const TrainingSize& dear);

}  // namespace hopcast::planner
