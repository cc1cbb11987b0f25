

#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/tune/subjects.hpp"
#include "hopcast/tools/render/answers/tuned_copy.hpp"

namespace hopcast::tools {

Answer tune_transfer(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const planner::CopyTuning tuning =
      planner::tune_copy(machine, cost_models::read_copy_request(request.flags, cluster.gpu_count()), request.flags);
  std::vector<cost_models::ResourceLoad> loads;
  for (const planner::CopyTrial& trial : tuning.trials) {
    loads.insert(loads.end(), trial.result.loads.begin(), trial.result.loads.end());
  }
  warn_of_idle_keys(request, planner::cluster_key_effects(cluster, copies_use(machine, loads)));
  return tuned_copy_answer(cluster, tuning);
}

}  // namespace hopcast::tools
