#include "hopcast/tools/planning/explain.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/planner/questions/upgrades.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/prediction.hpp"

namespace hopcast::tools {
namespace {

std::string critical_table(const planner::Replay& step) {
  const Json parts = split_json(step.critical_path);
  std::vector<std::pair<double, std::string>> causes;
  double whole = 0;
  for (const auto& [key, seconds] : parts.items()) {
    if (seconds > 0) causes.emplace_back(seconds, part_name(key));
    whole += seconds.get<double>();
  }
  std::ranges::sort(causes, std::greater());
  std::vector<Row> rows = {{"Critical path", "time", "share"}};
  for (const auto& [seconds, name] : causes)
    rows.push_back({name, to_string(sim::seconds(seconds)), percent(seconds / whole)});
  return table("<>>", rows);
}

}  // namespace

void add_explanation(Answer& answer, const planner::Scenario& scenario, const planner::Prediction& prediction,
                     planner::Fidelity fidelity) {
  const sim::Duration present = prediction.step.time;
  std::vector<Row> rows = {{"With twice the", "step", "saves", "share"}};
  for (const auto& [resource, step] : rank_upgrades(scenario, prediction, fidelity)) {
    const double share = 1 - step / present;
    const bool is_nothing = std::abs(share) < 0.0005;
    answer.json["upgrades"].push_back({{"resource", resource},
                                       {"step_time_s", step.seconds()},
                                       {"saves_s", (present - step).seconds()},
                                       {"share", share}});
    rows.push_back(
        {resource, to_string(step), is_nothing ? "-" : to_string(present - step), is_nothing ? "-" : percent(share)});
  }
  answer.text += "\n" + critical_table(prediction.step) + "\n" + table("<>>>", rows) + "\n" +
                 paragraph(
                     "Each is changed alone and the strategy is held, so the savings do not add up; `hopcast compare "
                     "--replan` shows what another strategy would make of one.");
}

void add_batch_curve(Answer& answer, const planner::Scenario& scenario, const cost_models::Platform& platform,
                     const traces::Job& job) {
  if (!job.serves()) return;
  const int gpus = scenario.cluster.gpu_count();
  std::vector<Row> rows = {{"Batch", "latency", "tokens/s a GPU", "KV GiB", "GiB"}};
  for (const planner::Prediction& point : batch_curve(scenario, platform, job)) {
    const planner::StageMemory& memory = point.memory.fullest();
    answer.json["batch_curve"].push_back({{"global_batch", point.job.global_batch},
                                          {"latency_s", point.latency().seconds()},
                                          {"tokens_per_s_per_gpu", point.tokens_per_s / gpus},
                                          {"kv_cache_gib", memory.kv_cache.gibibytes()},
                                          {"fits", point.memory.fits()}});
    rows.push_back({grouped(point.job.global_batch), to_string(point.latency()), grouped(point.tokens_per_s / gpus),
                    fmt::format("{:.1f}", memory.kv_cache.gibibytes()),
                    fmt::format("{:.1f}", memory.allocated().gibibytes()),
                    !point.memory.fits()                         ? "does not fit"
                    : point.job.global_batch == job.global_batch ? "this batch"
                                                                 : ""});
  }
  answer.text += "\n" + table(">>>>><", rows);
}

}  // namespace hopcast::tools
