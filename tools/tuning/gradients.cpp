#include <fmt/format.h>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/planner/tuning/job_tuning.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/report/terminal_plot.hpp"
#include "hopcast/tools/tuning/subjects.hpp"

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

Answer tune_gradients(Request& request) {
  const planner::Scenario scenario = load_scenario(request);
  const int gpus = scenario.cluster.gpu_count();
  check_job(scenario, scenario.job);
  if (scenario.job.serves()) scenario.job_file.fail("phase", "only training has gradients");
  if (scenario.job.replicas(gpus) == 1)
    throw input::Error("tune gradients", "this job has one replica, so it sends no gradients");
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  add_warnings(request, platform);
  planner::PriceBook book(platform);
  const planner::JobTuning tuning = planner::tune_gradients(scenario, book, {.progress = request.progress});

  warn_of_idle_keys(request, key_effects(scenario, tuning.best));
  const Json given = to_json(tuning.given.job);
  const Json best = to_json(tuning.best.job);
  std::vector<std::string> changes;
  for (const planner::JobSweep& sweep : tuning.sweeps) {
    const Json value = best.value(sweep.key, Json());
    if (value == given.value(sweep.key, Json())) continue;
    const std::string text =
        value.is_string() ? value.get<std::string>() : fmt::format("{}MiB", value.get<std::int64_t>() >> 20);
    changes.push_back(flag_name(sweep.key) + " " + text);
    request.flags = request.flags.with_text(sweep.key, text, flag_name(sweep.key));
  }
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
                   scenario_lines(scenario) + fmt::format("Layout   {}\n\n", strategy_name(scenario.job, gpus)) +
                       paragraph(summary + (tuning.best.memory.fits() ? "" : " The job does NOT fit in memory."))};
  for (const planner::JobSweep& sweep : tuning.sweeps) add_sweep(answer, sweep, after);
  answer.text +=
      "\n" +
      paragraph("Each table changes one key of the best. late: the share of DP traffic that compute waits for.") +
      "\nFor its details:\n" + simulate_line(request, tuning.best.job);
  return answer;
}

}  // namespace hopcast::tools
