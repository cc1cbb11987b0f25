
#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/planner/search/advice.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/notes.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/planning/emit.hpp"
#include "hopcast/tools/planning/explain.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::SearchResult;

// With `by_kind`, exposed traffic has a column for each kind that any plan has, and otherwise one for all.
std::string plan_table(const std::vector<Prediction>& plans, int gpus, bool by_kind) {
  const bool serves = plans[0].job.serves();
  std::vector<std::size_t> axes;
  std::vector<Row> rows = {
      {"# ", "strategy", serves ? "latency" : "step", serves ? "tok/s/GPU" : "tokens/s", "MFU", "GiB"}};
  for (std::size_t axis = 0; axis < traces::kAxisNames.size() && by_kind; ++axis) {
    if (std::ranges::all_of(plans, [&](const Prediction& plan) { return plan.step.traffic[axis].limit.empty(); }))
      continue;
    axes.push_back(axis);
    rows[0].emplace_back(std::array{"TP", "PP", "DP", "CP", "EP", "host", "input"}[axis]);
  }
  if (!by_kind) rows[0].emplace_back("comm");
  rows[0].emplace_back("idle");
  for (const Prediction& plan : plans) {
    const planner::Replay& step = plan.step;
    const bool is_tied = rows.size() > 1 && planner::is_tie(step.time, plans[0].step.time);
    Row row = {fmt::format("{}{}", rows.size(), is_tied ? '=' : ' '),
               strategy_name(plan.job, gpus),
               to_string(plan.latency()),
               grouped(plan.tokens_per_s / (serves ? gpus : 1)),
               percent(plan.mfu),
               fmt::format("{:.1f}", plan.memory.fullest().allocated().gibibytes())};
    const auto add_share = [&](sim::Duration time) { row.push_back(fmt::format("{:.1f}", 100 * (time / step.time))); };
    for (const std::size_t axis : axes) add_share(step.split.exposed[axis]);
    if (!by_kind) add_share(step.split.communication());
    add_share(step.split.bubble);
    rows.push_back(std::move(row));
  }
  const std::string text = table("><" + std::string(rows[0].size() - 2, '>'), rows);
  return by_kind && text.find('\n') > 100 ? plan_table(plans, gpus, false) : text;
}

std::string error_line(const std::vector<Prediction>& plans, const planner::Scenario& scenario) {
  const bool has_tie = plans.size() > 1 && planner::is_tie(plans[0].step.time, plans[1].step.time);
  return paragraph(fmt::format("Allowing for the model's usual error, its step is {}.{}",
                               likely_range(plans[0].step.time, scenario),
                               has_tie ? fmt::format(" Plans marked = are within {} of it, which is too close to call.",
                                                     percent(planner::measured_errors().shape))
                                       : ""));
}

std::string rejection_line(const SearchResult& result) {
  constexpr std::array<std::string_view, planner::kRejectionNames.size()> kReasons = {
      "do not divide the model",
      "do not divide the batch",
      "do not fit in memory",
      "are too long to simulate",
      "need a back end that the machine cannot run",
      "are slower",
      "cannot be written for the framework"};
  if (result.interrupted) return paragraph("The search was interrupted, so there may be better plans.");
  std::vector<std::string> parts;
  for (std::size_t reason = 0; reason < kReasons.size(); ++reason) {
    if (result.rejected[reason] > 0)
      parts.push_back(fmt::format("{} {}", grouped(result.rejected[reason]), kReasons[reason]));
  }
  const int rejected = result.candidates() - static_cast<int>(result.plans.size());
  return paragraph(fmt::format("Rejected {} of {}{}{}.", grouped(rejected), counted(result.candidates(), "candidate"),
                               parts.empty() ? "" : ": ", listed(parts, "and")));
}

void explain_no_fit(Answer& answer, const planner::Scenario& scenario, const planner::Shortfall& closest) {
  const planner::StageMemory& memory = closest.memory;
  const sim::Bytes short_by = sim::Bytes() - memory.headroom();
  const std::vector<std::string> advice = what_would_fit(scenario, closest);
  const std::string name = strategy_name(closest.job, scenario.cluster.gpu_count());
  answer.verdict = false;
  answer.json["closest"] = {{"job", to_json(closest.job)}, {"short_by_gib", short_by.gibibytes()}};
  answer.json["would_fit"] = advice;
  answer.text += paragraph(fmt::format("Nothing fits. The closest, {}, is {} short: it needs {} of a GPU's {}, with {} "
                                       "of weights, gradients and optimizer state.",
                                       name, to_string(short_by), to_string(memory.allocated() + memory.reserve),
                                       to_string(memory.capacity),
                                       to_string(memory.weights + memory.gradients + memory.optimizer))) +
                 paragraph(fmt::format("It would fit with {}.", listed(advice, "or"))) + strategy_legend(name);
}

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

  Answer answer = {{{"plans", Json::array()}, {"candidates", result.candidates()}}, scenario_lines(scenario) + "\n"};
  answer.json["rejected"] = Json::object();
  for (std::size_t reason = 0; reason < result.rejected.size() && !result.interrupted; ++reason) {
    answer.json["rejected"][std::string(planner::kRejectionNames[reason])] = result.rejected[reason];
  }
  if (result.closest) {
    explain_no_fit(answer, scenario, *result.closest);
    answer.text += rejection_line(result);
    warn_of_idle_flags(request, {"output", "emit"}, "when nothing fits");
    return answer;
  }
  if (result.plans.empty() && !result.interrupted) {
    flags.fail("emit",
               "no strategy that fits can be written that way with the keys given; `simulate --emit` names what it "
               "cannot express");
  }
  if (result.plans.empty()) return {answer.json, answer.text + "No plan had been simulated yet.\n", false};

  const int gpus = scenario.cluster.gpu_count();
  std::string names;
  planner::KeyEffects effects;
  for (const Prediction& plan : result.plans) {
    answer.json["plans"].push_back(to_json(plan, scenario));
    answer.json["plans"].back()["tie"] =
        &plan != result.plans.data() && planner::is_tie(plan.step.time, result.plans[0].step.time);
    names += strategy_name(plan.job, gpus) + " ";
    const planner::KeyEffects own_effects = key_effects(scenario, plan);
    answer.json["plans"].back()["warnings"] = idle_key_warnings(own_effects);
    append(effects, own_effects);
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));
  const Prediction& best = result.plans.front();
  std::string notes;
  for (const std::string& note : notes_on(best, scenario)) notes += paragraph(note);
  if (!traits_of(best.job.schedule).fills_and_drains && !scenario.job_file.has("schedule"))
    notes += paragraph(fmt::format("Not every framework has {}; --schedule interleaved or 1f1b holds to a common one.",
                                   name_of(best.job.schedule)));
  answer.text +=
      plan_table(result.plans, gpus, true) + "\n" +
      strategy_legend(
          names, "GiB: peak memory. After it: exposed traffic and the pipeline's idle time, in percent of the step.") +
      "\n" + paragraph(fmt::format("The best plan is limited by {}.", what_limits(best))) +
      error_line(result.plans, scenario) + notes + rejection_line(result);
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
