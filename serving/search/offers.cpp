#include "hopcast/serving/search/offers.hpp"

namespace hopcast::serving {

std::optional<std::size_t> cheapest_offer(const std::vector<SearchedOffer>& offers) {
  const auto hourly = [&](std::size_t index) {
    return offers[index].price.value_or(1) * offers[index].found.plans[0].deployment.gpus();
  };
  std::optional<std::size_t> cheapest;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    if (!offers[index].found.plans.empty() && (!cheapest || hourly(index) < hourly(*cheapest))) cheapest = index;
  }
  return cheapest;
}

std::optional<double> cost_per_million_tokens(const ServingPlan& plan, std::optional<double> price) {
  constexpr double kSecondsInHour = 3600;
  if (!price) return std::nullopt;
  return 1e6 * *price * plan.deployment.gpus() / (kSecondsInHour * plan.outcome.output_tokens_per_s);
}

}  // namespace hopcast::serving
