#include "hopcast/tools/render/answers/tenants.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/planner/questions/tenants.hpp"
#include "hopcast/tools/render/answers/comparison.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/strategy.hpp"

namespace hopcast::tools {
namespace {

std::string sharing_summary(const Json& jobs, const std::vector<planner::LinkUse>& links) {
  const Json& worst = *std::ranges::max_element(jobs, {}, [](const Json& job) { return job["change"].get<double>(); });
  const auto uplink = std::ranges::find_if(links, [](const planner::LinkUse& link) {
    return link.kind == name_of(topology::LinkKind::leaf) || link.kind == name_of(topology::LinkKind::pod) ||
           link.kind == name_of(topology::LinkKind::site);
  });
  if (worst["change"] < 0.0005) return "The jobs do not slow each other: no link that they share is ever full.";
  return fmt::format("Running together slows {} the most, by {}.{}", input::printable(worst["file"].get<std::string>()),
                     percent(worst["change"]),
                     uplink == links.end()
                         ? ""
                         : fmt::format(" The jobs share {}s, the busiest of which is in use {} of the time.",
                                       uplink->kind, percent(uplink->utilisation)));
}

}  // namespace

Answer tenants_answer(const topology::Cluster& cluster, const std::vector<std::string>& files,
                      const std::vector<planner::Tenant>& tenants, const planner::SharedRun& run) {
  Json jobs = Json::array();
  std::vector<Row> rows = {{"Job", "GPUs", "strategy", "alone", "together", "change"}};
  for (std::size_t index = 0; index < tenants.size(); ++index) {
    const planner::Scenario& scenario = tenants[index].scenario;
    const auto [alone, together, fits] = run.tenants[index];
    const int gpus = scenario.cluster.gpu_count();
    const std::string strategy = strategy_name(scenario.job, gpus);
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
  }
  const std::string summary = sharing_summary(jobs, run.links);
  const std::string table_text = table("<><>>><", rows);
  return {{{"jobs", jobs}, {"summary", summary}},
          cluster_line(cluster) + "\n" + paragraph(summary) + "\n" + table_text + "\n" +
              paragraph("The jobs start at once, so jobs with equal steps send their gradients at the same time, which "
                        "is the worst case.") +
              strategy_legend(table_text, "alone, together: the time of a step.")};
}

std::string tenants_csv(const Json& jobs) {
  std::string csv = csv_line({"job", "gpus", "strategy", "alone_s", "step_time_s", "change", "fits"});
  for (const Json& job : jobs)
    csv += csv_line(
        {job["file"], job["gpus"], job["strategy"], job["alone_s"], job["step_time_s"], job["change"], job["fits"]});
  return csv;
}

}  // namespace hopcast::tools
