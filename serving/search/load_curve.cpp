#include "hopcast/serving/search/load_curve.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/serving/description/drawing.hpp"

namespace hopcast::serving {
namespace {

// Each client sends as many requests as before.
Load with_clients(Load load, double factor) {
  const double requests_each = 1.0 * request_count(load) / load.concurrency;
  load.concurrency = std::max(1, static_cast<int>(std::lround(load.concurrency * factor)));
  load.requests = static_cast<int>(std::clamp<double>(requests_each * load.concurrency, 1, kMostRequests));
  return load;
}

}  // namespace

std::vector<LoadPoint> load_curve(const Scenario& scenario, const cost_models::Platform& platform) {
  constexpr std::array kClientFactors = {1 / 16.0, 1 / 8.0, 0.25, 0.5, 1.0, 2.0, 4.0};
  constexpr std::array kRateFactors = {0.125, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0};
  const Load& given = scenario.load;
  const bool is_closed = given.requests_per_s == 0;
  if (is_closed && given.concurrency == 0) return {};
  std::vector<LoadPoint> points;
  int overloaded = 0;
  for (const double factor : is_closed ? std::span<const double>(kClientFactors) : kRateFactors) {
    const Load load = is_closed ? with_clients(given, factor) : at_rate(given, factor * given.requests_per_s);
    const double offered = is_closed ? load.concurrency : load.requests_per_s;
    if (!points.empty() && points.back().offered == offered) continue;
    const Service service(platform, scenario.model, scenario.deployment, longest_of(draw_requests(load)));
    points.push_back({offered, simulate(service, load)});
    if (points.back().outcome.is_overloaded && ++overloaded >= 2 && factor >= 1) break;
  }
  return points;
}

}  // namespace hopcast::serving
