#include <fmt/core.h>

#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/planning/capacity.hpp"

namespace hopcast::tools {
namespace {

using planner::Fleet;

// Of the tokens that are asked for, so that an instance left idle counts against it.
double million_tokens_cost(const Fleet& fleet, double price, double tokens_per_s) {
  return fleet.gpus() * price / (tokens_per_s * 3600) * 1e6;
}

Json fleet_json(const Fleet& fleet, const Offer& offer, double tokens_per_s) {
  const std::optional<double>& price = offer.price;
  return {{"gpus", std::llround(fleet.gpus())},
          {"job", to_json(fleet.plan.job)},
          {"cluster", offer.name},
          {"instances", std::llround(fleet.instances)},
          {"instance_gpus", fleet.instance_gpus},
          {"strategy", strategy_name(fleet.plan.job, fleet.instance_gpus)},
          {"latency_s", fleet.plan.latency().seconds()},
          {"tokens_per_s_per_gpu", fleet.tokens_per_s_per_gpu()},
          {"cost_per_hour", price ? Json(fleet.gpus() * *price) : Json()},
          {"cost_per_million_tokens", price ? Json(million_tokens_cost(fleet, *price, tokens_per_s)) : Json()},
          {"meets_goal", fleet.meets_goal}};
}

std::string fleet_table(const planner::Fleets& fleets, const Offer& offer, double tokens_per_s) {
  std::vector<Row> rows = {{"", "instance", "strategy", "batch", "latency", "tok/s/GPU", "GPUs"}};
  if (offer.price) rows[0].emplace_back("per 1M");
  for (const Fleet& fleet : fleets.sizes) {
    rows.push_back({fleets.chosen == rows.size() - 1 ? ">" : "", grouped(fleet.instance_gpus),
                    strategy_name(fleet.plan.job, fleet.instance_gpus), grouped(fleet.plan.job.global_batch),
                    to_string(fleet.plan.latency()), grouped(fleet.tokens_per_s_per_gpu()),
                    fleet.meets_goal ? grouped(fleet.gpus()) : "late"});
    if (offer.price && fleet.meets_goal)
      rows.back().push_back(fmt::format("{:#.3g}", million_tokens_cost(fleet, *offer.price, tokens_per_s)));
  }
  return table("<><" + std::string(rows[0].size() - 3, '>'), rows);
}

std::string fleet_sentence(const Fleet& fleet, const Offer& offer) {
  return fmt::format(
      "{} of {} serve it{}: {} of {} as {}. Each holds {} at a latency of {}, and makes {} tokens/s a GPU. That is at "
      "full load, with no spare for peaks.",
      counted(fleet.gpus(), "GPU"), offer.name,
      offer.price ? fmt::format(" for {} an hour", grouped(fleet.gpus() * *offer.price)) : "",
      counted(fleet.instances, "instance"), grouped(fleet.instance_gpus),
      strategy_name(fleet.plan.job, fleet.instance_gpus), counted(fleet.plan.job.global_batch, "request"),
      to_string(fleet.plan.latency()), grouped(fleet.tokens_per_s_per_gpu()));
}

}  // namespace

Answer serving_capacity(Request& request, const std::vector<Offer>& offers, bool holds_batch) {
  const input::Object flags = request.flags;
  planner::ServingGoal goal = {.tokens_per_s = read_token_count(flags, "tokens_per_s"),
                               .most_gpus = flags.count("max_gpus", {1, topology::kMostGpus}, 512),
                               .holds_batch = holds_batch};
  if (flags.has("max_latency_ms")) goal.latency = sim::microseconds(1000 * flags.number("max_latency_ms", {1e-3, 1e9}));
  Json sizes = Json::array();
  std::string details;
  planner::KeyEffects effects;
  std::optional<Fleet> best;
  std::size_t winner = 0;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    const Offer& offer = offers[index];
    const planner::Fleets fleets = size_serving(offer.scenario, goal, capacity_search(request, index, offers.size()));
    for (const Fleet& fleet : fleets.sizes) {
      sizes.push_back(fleet_json(fleet, offer, goal.tokens_per_s));
      append(effects, key_effects(with_nodes(offer.scenario, fleet.nodes), fleet.plan));
    }
    details += "\n" + offer_line(offer) +
               (fleets.sizes.empty() ? paragraph(fmt::format("No size has a plan: {}.", fleets.obstacle))
                                     : fleet_table(fleets, offer, goal.tokens_per_s));
    if (!fleets.chosen) continue;
    const Fleet& fleet = fleets.sizes[*fleets.chosen];
    if (!best || fleet.gpus() * offer.price.value_or(1) < best->gpus() * offers[winner].price.value_or(1))
      std::tie(best, winner) = std::pair(fleet, index);
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));
  const std::string summary = best            ? fleet_sentence(*best, offers[winner])
                              : sizes.empty() ? "No size has a plan."
                                              : "No size meets the latency limit, even with the smallest batch.";
  const traces::Job& job = offers[0].scenario.job;
  const std::string goal_line = fmt::format(
      "Goal     {} tokens/s of {} at {} tokens in {}{}\n", grouped(goal.tokens_per_s), name_of(job.phase),
      grouped(job.seq_len), name_of(job.precision), goal.latency ? ", each within " + to_string(*goal.latency) : "");
  Answer answer = {
      best ? fleet_json(*best, offers[winner], goal.tokens_per_s) : Json{{"gpus", nullptr}, {"job", nullptr}},
      model_line(offers[0].scenario.model) + goal_line + "\n" + paragraph(summary) + details, best.has_value()};
  answer.json.update({{"ok", answer.verdict}, {"summary", summary}, {"frontier", sizes}});
  if (!sizes.empty())
    answer.text += "\n" + strategy_legend(details, offers[0].price ? "per 1M: the cost of a million tokens." : "");
  if (!best) return answer;
  request.flags =
      flags.with_text("cluster", with_node_count(request.repeated["cluster"][winner], best->nodes), "--cluster")
          .with("global_batch", std::to_string(best->plan.job.global_batch), "--global-batch");
  answer.text += "\nFor the details of one instance:\n" + simulate_line(request, best->plan.job);
  return answer;
}

}  // namespace hopcast::tools
