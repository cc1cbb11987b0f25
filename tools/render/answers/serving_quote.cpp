#include "hopcast/tools/render/answers/serving_quote.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/planner/questions/bids.hpp"
#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/render/answers/offers.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/money.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Fleet;
using planner::Offer;
using planner::ServingGoal;

Json fleet_json(const Fleet& fleet, const Offer& offer, const ServingGoal& goal) {
  return {{"gpus", std::llround(fleet.gpus())},
          {"job", to_json(fleet.plan.job)},
          {"cluster", listing_of(offer).cluster},
          {"offer", offer.name},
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
    if (cost && fleet.meets_goal) rows.back().push_back(money(*cost, offer.listing.pricing.currency));
  }
  return table("<><" + std::string(rows[0].size() - 3, '>'), rows);
}

std::string fleet_sentence(const Fleet& fleet, const ServingGoal& goal) {
  return fmt::format(
      "The GPUs form {} of {}. Each holds {} at a latency of {}. At full load they make {} tokens/s a GPU, or {:.2f} "
      "times the rate asked for. An instance has whole nodes here, and --load can size part of one.",
      counted(fleet.instances, "instance"), counted(fleet.instance_gpus, "GPU"),
      counted(fleet.plan.job.global_batch, "request"), to_string(fleet.plan.latency()),
      grouped(fleet.tokens_per_s_per_gpu()), fleet.instances * fleet.plan.tokens_per_s / goal.tokens_per_s);
}

std::string why_no_fleet(const planner::Fleets& fleets) {
  if (fleets.sizes.empty()) return "No size has a plan.";
  if (std::ranges::any_of(fleets.sizes, &Fleet::meets_goal)) return "The load takes more GPUs than are on offer.";
  return "No size meets the latency limit, even with the smallest batch.";
}

Contest phase_contest(const std::vector<Offer>& offers, const ServingGoal& goal, const planner::ServingQuote& quote) {
  Contest contest = {.serves = true, .alike_error = planner::measured_errors().difference};
  for (std::size_t index = 0; index < offers.size(); ++index) {
    contest.bids.push_back(serving_bid(offers[index], quote.fleets[index], goal));
    contest.shortfalls.push_back(why_no_fleet(quote.fleets[index]));
  }
  if (quote.winner) {
    contest.remarks = {fleet_sentence(*quote.best(), goal)};
  } else {
    contest.remarks = {offers.size() > 1 ? "No offer meets the goal." : contest.shortfalls[0]};
  }
  return contest;
}

}  // namespace

Answer serving_answer(const std::vector<planner::Offer>& offers, const planner::ServingGoal& goal,
                      const planner::ServingQuote& quote, bool is_interrupted) {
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
  if (quote.winner) answer.json = fleet_json(*quote.best(), offers[*quote.winner], goal);
  Contest contest = phase_contest(offers, goal, quote);
  contest.is_interrupted = is_interrupted;
  const std::string conclusion = add_contest(answer.json, contest);
  answer.json["frontier"] = sizes;
  const traces::Job& job = offers[0].scenario.job;
  const std::string goal_line = fmt::format(
      "Goal     {} tokens/s of {} at {} tokens in {}{}\n", grouped(goal.tokens_per_s), name_of(job.phase),
      grouped(job.seq_len), name_of(job.precision), goal.latency ? ", each within " + to_string(*goal.latency) : "");
  answer.text = model_line(offers[0].scenario.model) + goal_line + "\n" + conclusion + details;
  std::string columns =
      ">: the size chosen on that cluster. instance: the GPUs that the strategy is for. GPUs: those of all the "
      "instances, or late if it misses the latency limit.";
  if (offers[0].price) columns += " per 1M: the cost of a million tokens.";
  if (!sizes.empty()) answer.text += "\n" + strategy_legend(details, columns);
  return answer;
}

}  // namespace hopcast::tools
