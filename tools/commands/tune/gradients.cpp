
#include <fmt/core.h>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/planner/tuning/job_tuning.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/commands/tune/subjects.hpp"
#include "hopcast/tools/render/answers/tuned_gradients.hpp"

namespace hopcast::tools {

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
  Answer answer = tuned_gradients_answer(scenario, tuning, changes);
  answer.text += "\nFor its details:\n" + simulate_line(request, tuning.best.job);
  return answer;
}

}  // namespace hopcast::tools
