

#include "hopcast/input/files.hpp"
#include "hopcast/planner/search/advice.hpp"
#include "hopcast/tools/commands/support/emit.hpp"
#include "hopcast/tools/commands/support/explain.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/plans.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::SearchResult;

Answer run_plan(Request& request) {
  const input::Object& flags = request.flags;
  const planner::Scenario scenario = load_scenario(request);
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  add_warnings(request, platform);
  const SearchResult result = search(scenario, platform,
                                     {.top = flags.count("top", {1, 10'000}, 10),
                                      .threads = flags.count("threads", {1, 4096}, 0),
                                      .lossy = flags.flag("allow_lossy", false),
                                      .fidelity = read_fidelity(flags),
                                      .progress = request.progress,
                                      .interrupted = request.interrupted,
                                      .allows = can_emit(request, scenario)});

  if (result.closest) {
    warn_of_idle_flags(request, {"output", "emit"}, "when nothing fits");
    return no_fit_answer(scenario, result, what_would_fit(scenario, *result.closest));
  }
  if (result.plans.empty() && !result.interrupted) {
    flags.fail("emit",
               "no strategy that fits can be written that way with the keys given; `simulate --emit` names what it "
               "cannot express");
  }
  Answer answer = plans_answer(scenario, result);
  if (result.plans.empty()) return answer;

  planner::KeyEffects effects;
  for (std::size_t index = 0; index < result.plans.size(); ++index) {
    const planner::KeyEffects own_effects = key_effects(scenario, result.plans[index]);
    answer.json["plans"][index]["warnings"] = idle_key_warnings(own_effects);
    append(effects, own_effects);
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));
  const Prediction& best = result.plans.front();
  add_batch_curve(answer, scenario, platform, best.job);
  answer.text += "\nFor its details:\n" + simulate_line(request, best.job);
  add_settings(answer, request, scenario, best);
  if (flags.has("output")) input::replace_file(flags.text("output"), to_json(best.job).dump(2) + "\n");
  return answer;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = {{"top", "N", "How many plans to show (10)"},
                             output_flag("output", "Write the best plan's job here, for --job"),
                             {"allow_lossy", "", "May choose 8-bit gradients, or to drop tokens"},
                             {"threads", "N", "Cores to use (all)"},
                             emit_flag()};
  for (const Flag& flag : fidelity_flags()) flags.push_back(flag);
  return {.name = "plan",
          .summary = "Rank parallel strategies by simulating them; any job key given is held fixed",
          .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256",
                       "--cluster rtx-4090-x4 --model llama-3.2-1b --seq-len 2048 --global-batch 64 --tp 1 --top 3"},
          .flags = flags,
          .takes_job = true,
          .run = run_plan};
}

}  // namespace hopcast::tools
