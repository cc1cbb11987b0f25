#include "hopcast/tools/commands/serving/variants.hpp"

#include <algorithm>
#include <array>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/search/search.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/tools/render/serving/run_answer.hpp"
#include "hopcast/tools/render/serving/wording.hpp"

namespace hopcast::tools {
namespace {

Json replanned_variant(const Request& variant, const serving::Scenario& scenario, const cost_models::Profile& profile) {
  const serving::ServingSearch found = search_serving(scenario, profile, {.interrupted = variant.interrupted});
  if (found.plans.empty())
    return {{"error", found.layouts == 0 ? found.obstacle : "no deployment keeps within the limits"}};
  const serving::ServingPlan& best = found.plans[0];
  Json row = serving_figures(best.outcome, best.deployment, best.load.limits);
  row.update({{"planned", true}, {"deployment", to_json(best.deployment)}});
  return row;
}

}  // namespace

// Every axis differs between the first variant and the last, so a line that they share holds for all. An axis of whole
// files is the exception, as any one of those may differ.
std::string serving_heading(const Request& request, const Grid& grid) {
  const auto lines_of = [&](std::size_t index) {
    Request variant = grid.apply(request, index);
    const serving::Scenario scenario = load_serving(variant);
    return std::array{cluster_line(scenario.cluster), model_line(scenario.model),
                      engine_line(scenario.deployment, scenario.model), load_lines(scenario.load)};
  };
  constexpr std::array kFlags = {"cluster", "model", "deployment", "load"};
  const auto first = lines_of(0);
  const auto last = lines_of(grid.size() - 1);
  std::string heading;
  for (std::size_t line = 0; line < kFlags.size(); ++line) {
    const bool is_axis = std::ranges::count(grid.axes, kFlags[line], &GridAxis::flag) > 0;
    if (!is_axis && first[line] == last[line]) heading += first[line];
  }
  return heading;
}

Json serving_variant(Request& variant) {
  const serving::Scenario scenario = load_serving(variant);
  const cost_models::Profile profile = load_profile(variant);
  const cost_models::Platform platform(scenario.cluster, profile);
  add_warnings(variant, platform);
  if (variant.flags.flag("replan", false)) return replanned_variant(variant, scenario, profile);
  const serving::Longest longest = longest_of(draw_requests(scenario.load));
  try {
    const serving::Service service(platform, scenario.model, scenario.deployment, longest,
                                   variant.flags.flag("exact", false));
    std::ranges::copy(service.warnings(), std::back_inserter(variant.warnings));
    Json row = serving_figures(simulate(service, scenario.load), scenario.deployment, scenario.load.limits);
    row["deployment"] = to_json(scenario.deployment);
    return row;
  } catch (const input::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace hopcast::tools
