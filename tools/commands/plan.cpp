#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/search/advice.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/commands/serving/searching.hpp"
#include "hopcast/tools/commands/support/emit.hpp"
#include "hopcast/tools/commands/support/explain.hpp"
#include "hopcast/tools/commands/support/framework_limits.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/job_loading.hpp"
#include "hopcast/tools/commands/support/learned_routing.hpp"
#include "hopcast/tools/commands/support/search_flags.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/assumptions.hpp"
#include "hopcast/tools/render/answers/plans.hpp"
#include "hopcast/tools/render/answers/present.hpp"
#include "hopcast/tools/render/strategy.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::SearchResult;

planner::SearchOptions search_options(const Request& request) {
  const input::Object& flags = request.flags;
  return {.top = read_top(flags),
          .threads = read_threads(flags, 0),
          .lossy = flags.flag("allow_lossy", false),
          .fidelity = read_fidelity(flags),
          .progress = request.progress,
          .interrupted = request.interrupted,
          .keeps_to_framework = keeps_to_framework(request)};
}

// --emit writes the plan that wins without it. Only where that cannot be written, as under another framework's name or
// without the framework's limits, is the search held to what can.
SearchResult search_for(Request& request, const planner::Scenario& scenario, planner::SearchTables& tables) {
  planner::SearchOptions options = search_options(request);
  SearchResult result = search(tables, options);
  options.allows = can_emit(request, scenario);
  if (!options.allows || result.plans.empty() || options.allows(result.plans[0].job)) return result;
  SearchResult written = search(tables, options);
  if (written.plans.empty()) return result;
  request.warnings.push_back(fmt::format("--emit cannot write the best plan, {}, so it writes the best that it can",
                                         strategy_name(result.plans[0].job, scenario.cluster.gpu_count())));
  return written;
}

void add_each_plan(Answer& answer, Request& request, const planner::Scenario& scenario,
                   const std::vector<Prediction>& plans) {
  planner::KeyEffects effects;
  for (std::size_t index = 0; index < plans.size(); ++index) {
    planner::KeyEffects own_effects = key_effects(scenario, plans[index]);
    // A key that no setting or flag gave was held only to keep the search to what the user's tool has.
    std::erase_if(own_effects,
                  [&](const planner::KeyEffect& effect) { return effect.where == scenario.job_file.source(); });
    answer.json["plans"][index]["warnings"] = idle_key_warnings(own_effects);
    answer.json["plans"][index]["broken_rules"] = broken_rules_json(scenario, plans[index].job);
    append(effects, own_effects);
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));
}

void add_learned_routing(Answer& answer, planner::SearchTables& tables, const std::vector<Prediction>& plans) {
  const std::vector<SkewedPlan> skewed = under_learned_routing(tables, plans);
  if (skewed.empty()) return;
  for (std::size_t index = 0; index < plans.size(); ++index)
    answer.json["plans"][index]["learned_routing"] = learned_routing_json(skewed[index]);
  answer.text += both_routings_text(plans, skewed);
}

// Flags that hold the search's strategy are no part of the present set-up, unless the file cannot be read without them.
LoadedJob as_the_file_has_it(Request request, const LoadedJob& given) {
  for (const std::string_view key : planner::searched_keys()) {
    request.flags = request.flags.with(key, "null", flag_name(key));
    std::erase_if(request.sets, [&](const std::string& set) { return set.starts_with(fmt::format("job.{}=", key)); });
  }
  try {
    return load_job(request);
  } catch (const input::Error&) {
    return given;
  }
}

void compare_with_present(Answer& answer, Request& request, const LoadedJob& given,
                          const cost_models::Platform& platform, const Prediction& best) {
  const LoadedJob own = as_the_file_has_it(request, given);
  const planner::Scenario& present = own.scenario;
  if (!own.launch) return;
  try {
    add_present(answer, present, predict(present, platform, present.job, read_fidelity(request.flags)), best,
                changes_to_make(present, *own.launch, best.job));
  } catch (const input::Error& error) {
    request.warnings.push_back(fmt::format("the present set-up cannot be compared: {}", error.what()));
  }
}

// The keys that a search was freed of would come back with the user's file, so those that differ are unset.
std::string details_line(Request request, const LoadedJob& given, const traces::Job& best) {
  if (!given.launch) return simulate_line(request, best);
  const input::Object& before = given.scenario.job_file;
  const input::Object open = with_strategy_open(given.scenario, *given.launch).job_file;
  const input::Names chosen = planner::chosen_keys(best);
  const Json old_keys = to_json(given.scenario.job);
  const Json new_keys = to_json(best);
  for (const std::string& key : before.keys()) {
    const bool differs = old_keys.value(key, Json()) != new_keys.value(key, Json());
    if (differs && before.has(key) && !open.has(key) && std::ranges::count(chosen, key) == 0)
      request.sets.push_back("job." + key + "=null");
  }
  return simulate_line(request, best);
}

Answer run_plan(Request& request) {
  if (asks_about_serving(request, {"allow_lossy", kNoLimitsFlag, "launcher", "no_shortcuts", "no_fold", "exact"},
                         {"price"}))
    return plan_deployment(request);
  const input::Object& flags = request.flags;
  const LoadedJob given = load_job(request);
  // A framework's own file is where the user starts from, whereas the keys of a job file are held.
  const planner::Scenario scenario = given.launch ? with_strategy_open(given.scenario, *given.launch) : given.scenario;
  check_emit_flags(request, scenario);
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  add_warnings(request, platform);
  planner::SearchTables tables(scenario, platform);
  const SearchResult result = search_for(request, scenario, tables);

  if (result.closest) {
    warn_of_idle_flags(request, {"output", "emit"}, "when nothing fits");
    Answer answer =
        no_fit_answer(scenario, result, what_would_fit(scenario, *result.closest, keeps_to_framework(request)));
    add_gain_without_limits(answer, tables, nullptr, search_options(request));
    return answer;
  }
  Answer answer = plans_answer(scenario, result);
  if (result.plans.empty()) return answer;

  const Prediction& best = result.plans.front();
  add_each_plan(answer, request, scenario, result.plans);
  // The text of --emit takes the place of these, and an interrupted user wants the answer now.
  if (!result.interrupted && !flags.has("emit")) {
    add_gain_without_limits(answer, tables, &best, search_options(request));
    add_learned_routing(answer, tables, result.plans);
  }
  if (given.launch && !result.interrupted) compare_with_present(answer, request, given, platform, best);
  add_batch_curve(answer, scenario, platform, best.job);
  answer.text += "\nFor its details:\n" + details_line(request, given, best.job);
  add_settings(answer, request, scenario, best);
  warn_of_broken_rules(request, scenario, best.job);
  if (flags.has("output")) input::replace_file(flags.text("output"), to_json(best.job).dump(2) + "\n");
  return answer;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = {{"top", "N", "How many plans to show (10)"},
                             output_flag("output", "Write the best plan here, for --job or --deployment"),
                             {"allow_lossy", "", "May choose 8-bit gradients, or to drop tokens"},
                             kThreadsFlag,
                             no_limits_flag(),
                             emit_flag(),
                             launcher_flag()};
  for (const Flag& flag : fidelity_flags()) flags.push_back(flag);
  for (const Flag& flag : serving_flags()) flags.push_back(flag);
  flags.push_back(
      {.name = "price", .value = "X", .help = "Of a GPU-hour, for the cost of a million tokens", .group = "Serving"});
  return {.name = "plan",
          .summary = "Rank strategies for training, or deployments for a --load; any key given is held fixed",
          .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256",
                       "--cluster rtx-4090-x4 --model llama-3.2-1b --seq-len 2048 --global-batch 64 --tp 1 --top 3",
                       "--cluster dgx-h100 --model llama-3.1-70b --load examples/serving/chat.json --price 2.5"},
          .flags = flags,
          .takes_job = true,
          .run = run_plan};
}

}  // namespace hopcast::tools
