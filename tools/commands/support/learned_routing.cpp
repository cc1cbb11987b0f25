#include "hopcast/tools/commands/support/learned_routing.hpp"

#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/busiest_alike.hpp"

namespace hopcast::tools {

std::vector<SkewedPlan> under_learned_routing(planner::SearchTables& tables,
                                              const std::vector<planner::Prediction>& plans) {
  // Where uneven routing tells all ranks apart, one step on more GPUs than this can cost more than the whole search.
  constexpr int kMostGpusToldApart = 256;
  const planner::Scenario& scenario = tables.scenario();
  if (!planner::assumes_balanced_routing(scenario)) return {};
  const bool times_all =
      planner::has_links_alike(scenario.cluster) || scenario.cluster.gpu_count() <= kMostGpusToldApart;

  std::vector<SkewedPlan> skewed(plans.size());
  tbb::parallel_for(std::size_t(), plans.size(), [&](std::size_t index) {
    const traces::Job job = tables.routing_to_fit().applied_to(plans[index].job);
    skewed[index].memory = planner::estimate_memory(scenario.model, job, scenario.profile, scenario.cluster);
    if (!times_all && index > 0) return;
    try {
      skewed[index].step_time =
          predict(scenario, tables.book(), job, planner::Fidelity::folded, /*samples_jitter=*/false).step.time;
    } catch (const planner::TooLarge&) {
      // The plan itself still stands.
      skewed[index].step_time = std::nullopt;
    }
  });
  return skewed;
}

}  // namespace hopcast::tools
