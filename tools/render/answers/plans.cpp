#include "hopcast/tools/render/answers/plans.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/planner/search/limits.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/notes.hpp"
#include "hopcast/tools/render/prediction.hpp"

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
                               likely_range(plans[0], scenario),
                               has_tie ? fmt::format(" Plans marked = are within {} of it, which is too close to call.",
                                                     percent(planner::measured_errors().difference))
                                       : ""));
}

// Where the best plan may run out of memory, the user needs one to fall back on.
std::string safer_plan_line(const std::vector<Prediction>& plans) {
  const auto is_safe = [](const Prediction& plan) { return fit_probability(plan.memory) > planner::kNearlySure; };
  const auto safe = std::ranges::find_if(plans, is_safe);
  if (plans[0].job.serves() || safe == plans.begin() || safe == plans.end()) return "";
  return paragraph(fmt::format("Plan {} is the fastest that is nearly sure to fit.", safe - plans.begin() + 1));
}

std::string rejection_line(const SearchResult& result) {
  constexpr std::array<std::string_view, planner::kRejectionNames.size()> kReasons = {
      "do not divide the model",
      "do not divide the batch",
      "do not fit in memory",
      "are too long to simulate",
      "need a back end that the machine cannot run",
      "are slower",
      "break a rule of the framework"};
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

Answer search_heading(const planner::Scenario& scenario, const SearchResult& result) {
  Answer answer = {{{"plans", Json::array()}, {"candidates", result.candidates()}}, scenario_lines(scenario) + "\n"};
  answer.json["rejected"] = Json::object();
  for (std::size_t reason = 0; reason < result.rejected.size() && !result.interrupted; ++reason) {
    answer.json["rejected"][std::string(planner::kRejectionNames[reason])] = result.rejected[reason];
  }
  return answer;
}

}  // namespace

Answer plans_answer(const planner::Scenario& scenario, const planner::SearchResult& result) {
  Answer answer = search_heading(scenario, result);
  if (result.plans.empty()) return {answer.json, answer.text + "No plan had been simulated yet.\n", false};

  const int gpus = scenario.cluster.gpu_count();
  std::string names;
  for (const Prediction& plan : result.plans) {
    answer.json["plans"].push_back(to_json(plan, scenario));
    answer.json["plans"].back()["tie"] =
        &plan != result.plans.data() && planner::is_tie(plan.step.time, result.plans[0].step.time);
    names += strategy_name(plan.job, gpus) + " ";
  }
  const Prediction& best = result.plans.front();
  std::string notes;
  for (const std::string& note : notes_on(best, scenario)) notes += paragraph(note);
  answer.text +=
      plan_table(result.plans, gpus, true) + "\n" +
      strategy_legend(names,
                      fmt::format("{} {} The columns after it are in percent of the step: the traffic that compute "
                                  "waits for, and the time idle in the pipeline.",
                                  kMfuLegend, kPeakMemoryLegend)) +
      "\n" + paragraph(fmt::format("The best plan is limited by {}.", what_limits(best))) +
      error_line(result.plans, scenario) + notes + safer_plan_line(result.plans) + rejection_line(result);
  return answer;
}

Answer no_fit_answer(const planner::Scenario& scenario, const SearchResult& result,
                     const std::vector<std::string>& advice) {
  Answer answer = search_heading(scenario, result);
  const planner::Shortfall& closest = result.closest.value();
  const planner::StageMemory& memory = closest.memory;
  const sim::Bytes short_by = sim::Bytes() - memory.headroom();
  const std::string name = strategy_name(closest.job, scenario.cluster.gpu_count());
  answer.verdict = false;
  answer.json["closest"] = {{"job", to_json(closest.job)}, {"short_by_gib", short_by.gibibytes()}};
  answer.json["would_fit"] = advice;
  answer.text += paragraph(fmt::format(
                     "Nothing fits{}. The closest, {}, is {} short: it needs {} of a GPU's {}, with {} of {}.",
                     planner::assumes_balanced_routing(scenario) ? " under a real router's imbalance" : "", name,
                     to_string(short_by), to_string(memory.allocated() + memory.reserve), to_string(memory.capacity),
                     to_string(memory.weights + memory.gradients + memory.optimizer + memory.kv_cache),
                     closest.job.serves() ? "weights and KV cache" : "weights, gradients and optimizer state")) +
                 paragraph(fmt::format("It would fit with {}.", listed(advice, "or"))) + strategy_legend(name) +
                 rejection_line(result);
  return answer;
}

}  // namespace hopcast::tools
