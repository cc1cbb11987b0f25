#include <regex>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/search/advice.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/notes.hpp"
#include "hopcast/tools/commands/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::SearchResult;

std::string plan_table(const std::vector<Prediction>& plans, int gpus) {
  // The first three kinds of traffic are always shown, and the others where a plan has any.
  std::vector<std::size_t> axes;
  std::vector<Row> rows = {{"#", "strategy", "step", "tokens/s", "MFU", "GiB"}};
  for (std::size_t axis = 0; axis < traces::kAxisNames.size(); ++axis) {
    if (axis > 2 &&
        std::ranges::all_of(plans, [&](const Prediction& plan) { return plan.step.traffic[axis].limit.empty(); }))
      continue;
    axes.push_back(axis);
    rows[0].emplace_back(std::array{"TP", "PP", "DP", "CP", "EP", "host", "input"}[axis]);
  }
  rows[0].emplace_back("bubble");
  for (const Prediction& plan : plans) {
    const planner::Replay& step = plan.step;
    Row row = {std::to_string(rows.size()), strategy_name(plan.job, gpus),
               to_string(step.time),        grouped(plan.tokens_per_s),
               percent(plan.mfu),           fmt::format("{:.1f}", plan.memory.fullest().allocated().gibibytes())};
    const auto add_share = [&](sim::Duration time) { row.push_back(fmt::format("{:.1f}", 100 * (time / step.time))); };
    for (const std::size_t axis : axes) add_share(step.split.exposed[axis]);
    add_share(step.split.bubble);
    rows.push_back(std::move(row));
  }
  return table("><" + std::string(rows[0].size() - 2, '>'), rows);
}

// Explains only the abbreviations that are shown.
std::string legend(const std::string& shown, bool has_shares) {
  std::string text = "mb: micro-batch.";
  const std::vector<std::pair<std::string_view, std::string_view>> terms = {
      {R"(pp\d+x)", "ppAxB: A stages of B interleaved chunks."},
      {R"(cp\d+a)", "cpNa: by all-to-all, not a ring."},
      {R"(ep\d+o)", "epNo: overlapped with another micro-batch."},
      {" etp", "etp: expert TP."},
      {" sp", "sp: sequence parallel."},
      {R"( z\d)", "zN: ZeRO-N."},
      {" lossy", "lossy: 8-bit gradients or dropped tokens."},
      {" sr", "sr: selective recomputation."},
      {" fr", "fr: full recomputation."}};
  for (const auto& [mark, meaning] : terms) {
    if (std::regex_search(shown, std::regex(std::string(mark)))) text += fmt::format(" {}", meaning);
  }
  return paragraph(text + (has_shares ? " GiB: peak memory. After it: exposed time, in percent of the step." : ""));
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

// The user's own flags, and then the strategy's.
std::string simulate_line(const Request& request, const traces::Job& job) {
  const Json chosen = to_json(job);
  input::Names searched = planner::searched_keys();
  searched.insert(searched.end(), {"gradient_compression", "capacity_factor"});
  for (const std::string_view key : {"bucket_bytes", "sms", "aggregate_bytes"}) {
    if (chosen.value(key, 0LL) > 0 && !request.flags.has(key)) searched.push_back(key);
  }
  const std::vector<traces::Key> keys = traces::job_keys();
  std::vector<std::pair<std::string, std::string>> flags;
  for (const std::string& key : request.flags.keys()) {
    const bool is_input = key == "cluster" || key == "gpu" || key == "model" || key == "job" || key == "profile" ||
                          std::ranges::count(keys, key, &traces::Key::name) > 0;
    if (is_input && request.flags.has(key) && std::ranges::find(searched, key) == searched.end())
      flags.emplace_back(key, request.flags.text(key));
  }
  for (const std::string& set : request.sets) flags.emplace_back("set", set);
  for (const std::string_view key : searched) {
    const bool is_idle = (job.cp == 1 && key.starts_with("cp")) ||
                         (job.ep == 1 && (key == "ep" || key == "moe_backend" || key == "overlap_ep")) ||
                         (job.expert_tp == 1 && key == "expert_tp") ||
                         (job.virtual_stages == 1 && key == "virtual_stages");
    if (is_idle || !chosen.contains(key)) continue;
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
                                      .lossy = flags.flag("allow_lossy", false),
                                      .fidelity = read_fidelity(flags),
                                      .progress = request.progress,
                                      .interrupted = request.interrupted});

  Answer answer = {{{"plans", Json::array()}, {"candidates", result.candidates()}}, scenario_lines(scenario) + "\n"};
  answer.json["rejected"] = Json::object();
  for (std::size_t reason = 0; reason < result.rejected.size() && !result.interrupted; ++reason) {
    answer.json["rejected"][std::string(planner::kRejectionNames[reason])] = result.rejected[reason];
  }
  if (result.closest) {
    explain_no_fit(answer, scenario, *result.closest);
    answer.text += rejection_line(result);
    return answer;
  }
  if (result.plans.empty()) return {answer.json, answer.text + "No plan had been simulated yet.\n", false};

  const int gpus = scenario.cluster.gpu_count();
  std::string names;
  for (const Prediction& plan : result.plans) {
    answer.json["plans"].push_back(to_json(plan, scenario));
    names += strategy_name(plan.job, gpus);
  }
  const Prediction& best = result.plans.front();
  std::string notes;
  for (const std::string& note : notes_on(best, scenario)) notes += paragraph(note);
  if (best.job.schedule >= traces::Schedule::zb1p && !scenario.job_file.has("schedule"))
    notes += paragraph(fmt::format("Not every framework has {}; --schedule interleaved or 1f1b holds to a common one.",
                                   name_of(best.job.schedule)));
  answer.text += plan_table(result.plans, gpus) + "\n" + legend(names, true) + "\n" +
                 paragraph(fmt::format("The best plan is limited by {}.", what_limits(best))) + notes +
                 rejection_line(result) + "\nFor its details:\n" + simulate_line(request, best.job);
  if (flags.has("output")) input::replace_file(flags.text("output"), to_json(best.job).dump(2) + "\n");
  return answer;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = {{"top", "N", "How many plans to show (10)"},
                             {"output", "FILE", "Write the best plan's job here, for --job"},
                             {"allow_lossy", "", "May choose 8-bit gradients, or to drop tokens"},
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
