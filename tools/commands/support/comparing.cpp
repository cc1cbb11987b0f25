#include "hopcast/tools/commands/support/comparing.hpp"

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/tenants.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/job_loading.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/comparison.hpp"
#include "hopcast/tools/render/answers/tenants.hpp"
#include "hopcast/tools/render/serving/variants_answer.hpp"

namespace hopcast::tools {

Answer present_comparison(Json json, const Request& request) {
  const bool serves = json.contains("workload");
  Answer answer = serves ? serving_comparison_answer(std::move(json)) : comparison_answer(std::move(json));
  const Json& variants = answer.json["variants"];
  if (request.flags.has("csv") && !variants.empty())
    input::replace_file(request.flags.text("csv"),
                        serves ? serving_comparison_csv(variants) : comparison_csv(variants));
  return answer;
}

Answer compare_tenants(Request& request) {
  for (const char* flag : {"vary", "replan", "shard"}) {
    if (request.flags.has(flag)) request.flags.fail(flag, "this does not apply to jobs that name their nodes");
  }
  for (const char* flag : {"cluster", "model", "profile"}) {
    if (request.repeated[flag].size() > 1) request.flags.fail(flag, "jobs that name their nodes take only one");
  }
  const topology::Cluster cluster = load_cluster_for_job(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  const std::vector<std::string> files = request.repeated["job"];
  std::vector<planner::Tenant> tenants;
  for (const std::string& file : files) {
    request.flags = request.flags.with_text("job", file, "--job");
    tenants.push_back(load_tenant(request, cluster));
  }
  const planner::SharedRun run = run_together(tenants, platform, read_fidelity(request.flags));

  planner::KeyEffects effects =
      planner::cluster_key_effects(cluster, {.links = planner::kinds_of(run.links), .runs_steps = true});
  for (const planner::Tenant& tenant : tenants) {
    append(effects, job_key_effects(tenant.scenario, tenant.scenario.job));
    append(effects, model_key_effects(tenant.scenario, tenant.scenario.job));
  }
  warn_of_idle_keys(request, effects);

  Answer answer = tenants_answer(cluster, files, tenants, run);
  if (request.flags.has("csv")) input::replace_file(request.flags.text("csv"), tenants_csv(answer.json["jobs"]));
  return answer;
}

}  // namespace hopcast::tools
