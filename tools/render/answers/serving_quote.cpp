#include "hopcast/tools/render/answers/serving_quote.hpp"

#include <cmath>

#include <fmt/core.h>

#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Fleet;
using planner::Offer;
using planner::ServingGoal;

Json fleet_json(const Fleet& fleet, const Offer& offer, const ServingGoal& goal) {
  return {{"gpus", std::llround(fleet.gpus())},
          {"job", to_json(fleet.plan.job)},
          {"cluster", offer.name},
          {"instances", std::llround(fleet.instances)},
          {"instance_gpus", fleet.instance_gpus},
          {"strategy", strategy_name(fleet.plan.job, fleet.instance_gpus)},
          {"latency_s", fleet.plan.latency().seconds()},
          {"tokens_per_s_per_gpu", fleet.tokens_per_s_per_gpu()},
          {"cost_per_hour", json_of(cost_per_hour(fleet, offer))},
          {"cost_per_million_tokens", json_of(cost_per_million_tokens(fleet, offer, goal))},
          {"meets_goal", fleet.meets_goal}};
}

std::string fleet_table(const planner::Fleets& fleets, const Offer& offer, const ServingGoal& goal) {
  std::vector<Row> rows = {{"", "instance", "strategy", "batch", "latency", "tok/s/GPU", "GPUs"}};
  if (offer.price) rows[0].emplace_back("per 1M");
  for (const Fleet& fleet : fleets.sizes) {
    rows.push_back({fleets.chosen == rows.size() - 1 ? ">" : "", grouped(fleet.instance_gpus),
                    strategy_name(fleet.plan.job, fleet.instance_gpus), grouped(fleet.plan.job.global_batch),
                    to_string(fleet.plan.latency()), grouped(fleet.tokens_per_s_per_gpu()),
                    fleet.meets_goal ? grouped(fleet.gpus()) : "late"});
    const std::optional<double> cost = cost_per_million_tokens(fleet, offer, goal);
    if (cost && fleet.meets_goal) rows.back().push_back(fmt::format("{:#.3g}", *cost));
  }
  return table("<><" + std::string(rows[0].size() - 3, '>'), rows);
}

std::string fleet_sentence(const Fleet& fleet, const Offer& offer) {
  const std::optional<double> hourly = cost_per_hour(fleet, offer);
  return fmt::format(
      "{} of {} serve it{}: {} of {} as {}. Each holds {} at a latency of {}, and makes {} tokens/s a GPU. That is at "
      "full load, with no spare for peaks.",
      counted(fleet.gpus(), "GPU"), offer.name, hourly ? fmt::format(" for {} an hour", grouped(*hourly)) : "",
      counted(fleet.instances, "instance"), grouped(fleet.instance_gpus),
      strategy_name(fleet.plan.job, fleet.instance_gpus), counted(fleet.plan.job.global_batch, "request"),
      to_string(fleet.plan.latency()), grouped(fleet.tokens_per_s_per_gpu()));
}

}  // namespace

Answer serving_answer(const std::vector<planner::Offer>& offers, const planner::ServingGoal& goal,
                      const planner::ServingQuote& quote) {
  Json sizes = Json::array();
  std::string details;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    const planner::Fleets& fleets = quote.fleets[index];
    for (const Fleet& fleet : fleets.sizes) sizes.push_back(fleet_json(fleet, offers[index], goal));
    details += "\n" + offer_line(offers[index]) +
               (fleets.sizes.empty() ? paragraph(fmt::format("No size has a plan: {}.", fleets.obstacle))
                                     : fleet_table(fleets, offers[index], goal));
  }

  Answer answer = {.json = {{"gpus", nullptr}, {"job", nullptr}}, .verdict = quote.winner.has_value()};
  std::string summary =
      sizes.empty() ? "No size has a plan." : "No size meets the latency limit, even with the smallest batch.";
  if (quote.winner) {
    answer.json = fleet_json(*quote.best(), offers[*quote.winner], goal);
    summary = fleet_sentence(*quote.best(), offers[*quote.winner]);
  }
  answer.json.update({{"ok", answer.verdict}, {"summary", summary}, {"frontier", sizes}});
  const traces::Job& job = offers[0].scenario.job;
  const std::string goal_line = fmt::format(
      "Goal     {} tokens/s of {} at {} tokens in {}{}\n", grouped(goal.tokens_per_s), name_of(job.phase),
      grouped(job.seq_len), name_of(job.precision), goal.latency ? ", each within " + to_string(*goal.latency) : "");
  answer.text = model_line(offers[0].scenario.model) + goal_line + "\n" + paragraph(summary) + details;
  if (!sizes.empty())
    answer.text += "\n" + strategy_legend(details, offers[0].price ? "per 1M: the cost of a million tokens." : "");
  return answer;
}

}  // namespace hopcast::tools
