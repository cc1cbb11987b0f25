#include "hopcast/tools/commands/serving/variants.hpp"

#include <algorithm>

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

std::string serving_heading(const Request& request, const Grid& grid) {
  Request first = grid.apply(request, 0);
  const serving::Scenario scenario = load_serving(first);
  const auto is_kept = [&](const char* flag) { return std::ranges::count(grid.axes, flag, &GridAxis::flag) == 0; };
  return (is_kept("cluster") ? cluster_line(scenario.cluster) : "") +
         (is_kept("model") ? model_line(scenario.model) : "") +
         (is_kept("deployment") ? engine_line(scenario.deployment, scenario.model) : "") +
         (is_kept("load") ? load_lines(scenario.load) : "");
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
