#include "hopcast/serving/steps/busiest_experts.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "hopcast/sim/normal.hpp"

namespace hopcast::serving {
namespace {

// The experts that get any of the tokens, if their popularity is lognormal.
double active_experts(const traces::Experts& experts, double tokens, double spread) {
  constexpr int kClasses = 16;
  std::array<double, kClasses> odds = {};
  for (int index = 0; index < kClasses; ++index)
    odds[index] = std::exp(spread * sim::normal_quantile((index + 0.5) / kClasses));
  // A token picks an expert at most once, so a chance is 1 - exp(-scale * odds), and they must sum to top_k.
  const double mean_chance = std::min(0.999, 1.0 * experts.top_k / experts.count);
  const auto share_picked = [&](double scale) {
    double sum = 0;
    for (const double each : odds) sum += 1 - std::exp(-scale * each);
    return sum / kClasses;
  };
  double scale = mean_chance * kClasses / std::reduce(odds.begin(), odds.end());
  for (int round = 0; round < 8; ++round) scale *= std::log1p(-mean_chance) / std::log1p(-share_picked(scale));
  return experts.count * share_picked(scale * tokens);
}

}  // namespace

traces::ExpertLoad busiest_experts(const traces::Experts& experts, int ep, double tokens, RoutingSpreads spreads) {
  const double count = experts.count;
  const double held = std::ceil(count / ep);
  const double share = held / count;
  // The ranks' parts have a fixed sum. Their maximum is then that of independent draws with this variance each.
  const double deviations = ep > 1 ? sim::expected_maximum(ep) : 0;
  const double active = active_experts(experts, tokens, spreads.popularity);
  const double active_variance = active * share * (count - active) / std::max(1.0, count - 1);
  const double most_active = active * share + deviations * std::sqrt(std::max(0.0, active_variance));

  const double pairs = tokens * experts.top_k;
  const double rows_variance = pairs * share + held * std::pow(spreads.rows * pairs / count, 2);
  const double most_rows = std::min({pairs * share + deviations * std::sqrt(rows_variance), pairs, tokens * held});
  const double reaches_rank = 1 - std::pow(1 - share, experts.top_k);
  const double busy = std::clamp(most_active, 1.0, held);
  return {.held = held,
          .rows = std::max(most_rows, busy),
          .active = busy,
          .sent = tokens * reaches_rank,
          .received = tokens * reaches_rank};
}

}  // namespace hopcast::serving
