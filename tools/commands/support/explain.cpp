#include "hopcast/tools/commands/support/explain.hpp"

#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/planner/questions/upgrades.hpp"
#include "hopcast/tools/render/answers/step.hpp"

namespace hopcast::tools {

void add_explanation(Answer& answer, const planner::Scenario& scenario, const planner::Prediction& prediction,
                     planner::Fidelity fidelity) {
  add_upgrades(answer, prediction, rank_upgrades(scenario, prediction, fidelity));
}

void add_batch_curve(Answer& answer, const planner::Scenario& scenario, const cost_models::Platform& platform,
                     const traces::Job& job) {
  if (job.serves()) add_batch_table(answer, batch_curve(scenario, platform, job), job, scenario.cluster.gpu_count());
}

}  // namespace hopcast::tools
