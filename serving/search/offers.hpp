// What serving costs on each of several kinds of cluster. Money is in any one unit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/serving/search/search.hpp"

namespace hopcast::serving {

struct SearchedOffer {
  std::string name;
  Scenario scenario;
  std::optional<double> price;  // of a GPU-hour; all offers have one, or else none and are compared by GPUs
  ServingSearch found;
};

// The offer whose best plan costs the least by the hour. Empty if none has a plan.
std::optional<std::size_t> cheapest_offer(const std::vector<SearchedOffer>& offers);

// Of output tokens, under the load that the plan was tried with. Only the GPUs that it uses are paid for.
std::optional<double> cost_per_million_tokens(const ServingPlan& plan, std::optional<double> price);

}  // namespace hopcast::serving
