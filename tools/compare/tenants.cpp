#include "hopcast/planner/questions/tenants.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/job_loading.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/compare/comparison.hpp"

namespace hopcast::tools {
namespace {

std::string sharing_summary(const Json& jobs, const std::vector<planner::LinkUse>& links) {
  const Json& worst = *std::ranges::max_element(jobs, {}, [](const Json& job) { return job["change"].get<double>(); });
  const auto uplink =
      std::ranges::find_if(links, [](const planner::LinkUse& link) { return link.kind.ends_with("uplink"); });
  if (worst["change"] < 0.0005) return "The jobs do not slow each other: no link that they share is ever full.";
  return fmt::format("Running together slows {} the most, by {}.{}", input::printable(worst["file"].get<std::string>()),
                     percent(worst["change"]),
                     uplink == links.end()
                         ? ""
                         : fmt::format(" The jobs share {}s, the busiest of which is in use {} of the time.",
                                       uplink->kind, percent(uplink->utilisation)));
}

}  // namespace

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

  Json jobs = Json::array();
  std::vector<Row> rows = {{"Job", "GPUs", "strategy", "alone", "together", "change"}};
  std::string csv = csv_line({"job", "gpus", "strategy", "alone_s", "step_time_s", "change", "fits"});
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    const planner::Scenario& scenario = tenants[index].scenario;
    const auto [alone, together] = run.tenants[index];
    const int gpus = scenario.cluster.gpu_count();
    const std::string strategy = strategy_name(scenario.job, gpus);
    const bool fits = planner::estimate_memory(scenario.model, scenario.job, profile, scenario.cluster).fits();
    const double change = together / alone - 1;
    jobs.push_back({{"file", files[index]},
                    {"model", scenario.model.name},
                    {"nodes", tenants[index].nodes},
                    {"gpus", gpus},
                    {"strategy", strategy},
                    {"alone_s", alone.seconds()},
                    {"step_time_s", together.seconds()},
                    {"change", change},
                    {"fits", fits},
                    {"job", to_json(scenario.job)}});
    rows.push_back({input::printable(files[index]), grouped(gpus), strategy, to_string(alone), to_string(together),
                    fmt::format("{:+.1f}%", 100 * change), fits ? "" : "does not fit"});
    csv += csv_line({files[index], gpus, strategy, alone.seconds(), together.seconds(), change, fits});
  }
  if (request.flags.has("csv")) input::replace_file(request.flags.text("csv"), csv);
  const std::string summary = sharing_summary(jobs, run.links);
  return {{{"jobs", jobs}, {"summary", summary}},
          cluster_line(cluster) + "\n" + paragraph(summary) + "\n" + table("<><>>><", rows) + "\n" +
              paragraph("The jobs start at once, so jobs with equal steps send their gradients at the same time, which "
                        "is the worst case.")};
}

}  // namespace hopcast::tools
