#include "hopcast/tools/render/answers/tuned_gradients.hpp"

#include <fmt/format.h>

#include "hopcast/planner/tuning/job_tuning.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/tools/render/terminal_plot.hpp"

namespace hopcast::tools {
namespace {

std::string bucket_plot(const planner::JobSweep& sweep) {
  Curve curve = {"Exposed DP traffic against the bucket; * is the fastest step",
                 {},
                 [](double time) { return to_string(sim::seconds(time)); },
                 0};
  for (const auto& [value, prediction] : sweep.trials) {
    if (prediction.step.time < sweep.trials[*curve.marked].prediction.step.time) curve.marked = curve.points.size();
    curve.points.push_back({value, prediction.step.split.of(traces::Axis::dp).seconds()});
  }
  return terminal_plot(curve);
}

void add_sweep(Answer& answer, const planner::JobSweep& sweep, sim::Duration best) {
  std::vector<Row> rows = {{sweep.key, "step", "over the best", "exposed DP", "late"}};
  for (const auto& [value, prediction] : sweep.trials) {
    const planner::Replay& step = prediction.step;
    const double late = step.traffic[static_cast<int>(traces::Axis::dp)].late;
    answer.json["sweeps"][sweep.key].push_back({{"value", value},
                                                {"step_time_s", step.time.seconds()},
                                                {"exposed_dp_s", step.split.of(traces::Axis::dp).seconds()},
                                                {"late_share", late},
                                                {"fits", prediction.memory.fits()}});
    rows.push_back({value, to_string(step.time), fmt::format("{:+.1f}%", 100 * (step.time / best - 1)),
                    to_string(step.split.of(traces::Axis::dp)), percent(late),
                    prediction.memory.fits() ? "" : "does not fit"});
  }
  answer.text += "\n" + table("<>>>><", rows) + (sweep.key == "bucket_bytes" ? bucket_plot(sweep) : "");
}

}  // namespace

Answer tuned_gradients_answer(const planner::Scenario& scenario, const planner::JobTuning& tuning,
                              const std::vector<std::string>& changes) {
  const sim::Duration before = tuning.given.step.time;
  const sim::Duration after = tuning.best.step.time;
  const std::string summary =
      changes.empty() ? fmt::format("Nothing beats the job as it is, at {} a step, by 0.1%.", to_string(before))
                      : fmt::format("With {} a step takes {}, which is {} less than as it was given.",
                                    fmt::join(changes, " "), to_string(after), percent(1 - after / before));
  Answer answer = {{{"summary", summary},
                    {"given_step_time_s", before.seconds()},
                    {"best", to_json(tuning.best, scenario)},
                    {"sweeps", Json::object()}},
                   scenario_lines(scenario) +
                       fmt::format("Layout   {}\n\n", strategy_name(scenario.job, scenario.cluster.gpu_count())) +
                       paragraph(summary + (tuning.best.memory.fits() ? "" : " The job does NOT fit in memory."))};
  for (const planner::JobSweep& sweep : tuning.sweeps) add_sweep(answer, sweep, after);
  answer.text +=
      "\n" + paragraph("Each table changes one key of the best. late: the share of DP traffic that compute waits for.");
  return answer;
}

}  // namespace hopcast::tools
