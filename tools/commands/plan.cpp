#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/search/advice.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::SearchResult;

std::string plan_table(const std::vector<Prediction>& plans, int gpus) {
  std::vector<Row> rows = {{"#", "strategy", "step", "tokens/s", "MFU", "memory", "TP", "PP", "DP", "bubble"}};
  for (const Prediction& plan : plans) {
    const planner::Replay& step = plan.step;
    Row row = {std::to_string(rows.size()), strategy_name(plan.job, gpus),
               to_string(step.time),        grouped(plan.tokens_per_s),
               percent(plan.mfu),           fmt::format("{:.1f} GiB", plan.memory.fullest().allocated().gibibytes())};
    for (const sim::Duration time : step.split.exposed) row.push_back(percent(time / step.time));
    row.push_back(percent(step.split.bubble / step.time));
    rows.push_back(std::move(row));
  }
  return table("><>>>>>>>>", rows);
}

// Explains only the abbreviations that are shown.
std::string legend(const std::string& shown, bool has_shares) {
  std::string text = "mb: micro-batch.";
  const std::vector<std::pair<std::string_view, std::string_view>> terms = {
      {"x", "ppAxB: A stages of B interleaved chunks."},
      {" sp", "sp: sequence parallel."},
      {" z1", "z1: ZeRO-1."},
      {" sr", "sr: selective recomputation."},
      {" fr", "fr: full recomputation."}};
  for (const auto& [mark, meaning] : terms) {
    if (shown.find(mark) != std::string::npos) text += fmt::format(" {}", meaning);
  }
  return paragraph(text + (has_shares ? " TP, PP, DP: exposed communication, as a share of the step." : ""));
}

std::string rejection_line(const SearchResult& result) {
  constexpr std::array<std::string_view, planner::kRejectionNames.size()> kReasons = {
      "do not divide the model", "do not divide the batch", "do not fit in memory", "are too long to simulate",
      "are slower"};
  std::vector<std::string> parts;
  for (std::size_t reason = 0; reason < kReasons.size(); ++reason) {
    if (result.rejected[reason] > 0)
      parts.push_back(fmt::format("{} {}", grouped(result.rejected[reason]), kReasons[reason]));
  }
  const int rejected = result.candidates() - static_cast<int>(result.plans.size());
  return paragraph(fmt::format("Rejected {} of {}{}{}.", grouped(rejected), counted(result.candidates(), "candidate"),
                               parts.empty() ? "" : ": ", listed(parts, "and")));
}

// The user's own flags, and then the strategy's.
std::string simulate_line(const Request& request, const traces::Job& job) {
  const Json chosen = to_json(job);
  const input::Names searched = {"tp", "pp", "virtual_stages", "micro_batch", "zero", "sequence_parallel", "recompute"};
  std::vector<std::pair<std::string, std::string>> flags;
  for (const std::string& key : request.flags.keys()) {
    const bool is_input =
        key == "cluster" || key == "model" || key == "job" || key == "profile" || chosen.contains(key);
    if (is_input && request.flags.has(key) && std::ranges::find(searched, key) == searched.end())
      flags.emplace_back(key, request.flags.text(key));
  }
  for (const std::string& set : request.sets) flags.emplace_back("set", set);
  for (const std::string_view key : searched) {
    const Json& value = chosen[std::string(key)];
    flags.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return command_text("simulate", flags);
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
                 paragraph(fmt::format("It would fit with {}.", listed(advice, "or"))) + legend(name, false);
}

Answer run_plan(Request& request) {
  const input::Object& flags = request.flags;
  const planner::Scenario scenario = load_scenario(request);
  const cost_models::Nccl nccl(scenario.cluster, scenario.profile);
  add_warnings(request, nccl);
  const SearchResult result = search(scenario, nccl,
                                     {.top = flags.count("top", {1, 10'000}, 10),
                                      .threads = flags.count("threads", {1, 4096}, 0),
                                      .fidelity = read_fidelity(flags),
                                      .progress = request.progress});

  Answer answer = {{{"plans", Json::array()}, {"candidates", result.candidates()}}, scenario_lines(scenario) + "\n"};
  for (std::size_t reason = 0; reason < result.rejected.size(); ++reason) {
    answer.json["rejected"][std::string(planner::kRejectionNames[reason])] = result.rejected[reason];
  }
  if (result.closest) {
    explain_no_fit(answer, scenario, *result.closest);
    answer.text += rejection_line(result);
    return answer;
  }

  const int gpus = scenario.cluster.gpu_count();
  std::string names;
  for (const Prediction& plan : result.plans) {
    answer.json["plans"].push_back(to_json(plan, scenario));
    names += strategy_name(plan.job, gpus);
  }
  const Prediction& best = result.plans.front();
  answer.text += plan_table(result.plans, gpus) + "\n" + legend(names, true) + "\n" +
                 paragraph(fmt::format("The best plan is limited by {}.", what_limits(best))) + rejection_line(result) +
                 "\nFor its details:\n" + simulate_line(request, best.job);
  if (flags.has("output")) input::replace_file(flags.text("output"), to_json(best.job).dump(2) + "\n");
  return answer;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = {{"top", "N", "How many plans to show (10)"},
                             {"output", "FILE", "Write the best plan's job here, for --job"},
                             {"threads", "N", "Cores to use (all)"}};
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
