#include <algorithm>

#include <fmt/core.h>

#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/planning/capacity.hpp"

namespace hopcast::tools {
namespace {

using planner::Frontier;
using planner::TrainingGoal;
using planner::TrainingSize;

TrainingGoal read_training_goal(const input::Object& flags, const Offer& offer) {
  TrainingGoal goal = {.tokens = read_token_count(flags, "tokens"),
                       .most_gpus = flags.count("max_gpus", {1, topology::kMostGpus}, 1 << 17)};
  if (flags.has("days")) goal.days = flags.number("days", {1e-3, 1e5});
  if (flags.has("budget") && !offer.price) flags.fail("budget", "this needs the --price of a GPU-hour");
  if (flags.has("budget")) goal.gpu_hours = flags.number("budget", {1e-6, 1e15}) / offer.price.value_or(1);
  for (const char* key : {"checkpoint_s", "restart_s"}) {
    if (flags.has(key) && !flags.has("failure_rate")) flags.fail(key, "this needs --failure-rate");
  }
  planner::Reliability& reliability = goal.reliability;
  reliability = {flags.number("failure_rate", {0, 1000}, 0),
                 sim::seconds(flags.number("checkpoint_s", {0.01, 86400}, reliability.checkpoint.seconds())),
                 sim::seconds(flags.number("restart_s", {0, 86400}, reliability.restart.seconds()))};
  return goal;
}

std::string days_text(double days) { return days < 100 ? fmt::format("{:#.3g}", days) : grouped(days); }

Json size_json(const TrainingSize& size, const Offer& offer) {
  const double error = likely_error(offer.scenario);
  return {{"gpus", size.gpus},
          {"days", size.days},
          {"job", to_json(size.plan.job)},
          {"cluster", offer.name},
          {"nodes", size.nodes},
          {"strategy", strategy_name(size.plan.job, size.gpus)},
          {"days_range", {size.days / (1 + error), size.days * (1 + error)}},
          {"gpu_hours", size.gpu_hours()},
          {"cost", offer.price ? Json(size.gpu_hours() * *offer.price) : Json()},
          {"step_time_s", size.plan.step.time.seconds()},
          {"mfu", size.plan.mfu},
          {"goodput", size.goodput.share},
          {"breakdown_s", split_json(size.plan.step.split)},
          {"meets_goal", size.meets_goal}};
}

// The part of the GPU-hours that has grown the most.
std::string dearest_part(const TrainingSize& frugal, const TrainingSize& dear) {
  const auto share = [](const TrainingSize& size, const Json& seconds) {
    return seconds.get<double>() / size.plan.step.time.seconds();
  };
  const double scale = dear.gpu_hours() / frugal.gpu_hours();
  const Json before = split_json(frugal.plan.step.split);
  const Json after = split_json(dear.plan.step.split);
  double most = (1 - dear.goodput.share) * scale - (1 - frugal.goodput.share);
  std::string cause = fmt::format("failures and checkpoints take {} of the time", percent(1 - dear.goodput.share));
  for (const auto& [key, seconds] : after.items()) {
    const double growth =
        share(dear, seconds) * dear.goodput.share * scale - share(frugal, before[key]) * frugal.goodput.share;
    if (growth <= most) continue;
    most = growth;
    cause = key == "compute" ? "the batch is spread so thin that kernels are small and less efficient"
                             : fmt::format("{} grows from {} to {} of the step", part_name(key),
                                           percent(share(frugal, before[key])), percent(share(dear, seconds)));
  }
  return cause;
}

std::string scaling_sentence(const Frontier& frontier) {
  const TrainingSize& knee = frontier.sizes[frontier.knee];
  const TrainingSize& frugal = frontier.sizes[frontier.frugal];
  if (frontier.knee + 1 < frontier.sizes.size()) {
    const TrainingSize& dear = frontier.sizes[frontier.knee + 1];
    return fmt::format("Scaling stops paying after {}: {} take {:.0f}% more GPU-hours than {} do, mostly because {}.",
                       counted(knee.gpus, "GPU"), grouped(dear.gpus), 100 * (dear.gpu_hours() / frugal.gpu_hours() - 1),
                       grouped(frugal.gpus), dearest_part(frugal, dear));
  }
  if (frontier.obstacle_gpus <= knee.gpus)
    return fmt::format("Scaling still pays at {}, the most that were tried.", counted(knee.gpus, "GPU"));
  return fmt::format("Scaling stops at {}. On {}, {}.", counted(knee.gpus, "GPU"), grouped(frontier.obstacle_gpus),
                     frontier.obstacle);
}

std::string frontier_table(const Frontier& frontier, const Offer& offer, const TrainingGoal& goal) {
  const bool fails = goal.reliability.failures_per_gpu_year > 0;
  std::vector<Row> rows = {{"", "GPUs", "strategy", "step", "MFU", "days", "GPU-hours"}};
  if (offer.price) rows[0].emplace_back("cost");
  if (fails) rows[0].emplace_back("lost");
  for (const TrainingSize& size : frontier.sizes) {
    rows.push_back({frontier.chosen == rows.size() - 1 ? ">" : "", grouped(size.gpus),
                    strategy_name(size.plan.job, size.gpus), to_string(size.plan.step.time), percent(size.plan.mfu),
                    days_text(size.days), abbreviated(size.gpu_hours())});
    if (offer.price) rows.back().push_back(abbreviated(size.gpu_hours() * *offer.price));
    if (fails) rows.back().push_back(percent(1 - size.goodput.share));
  }
  return table("<><" + std::string(rows[0].size() - 3, '>'), rows);
}

std::string goal_line(const input::Object& flags, const TrainingGoal& goal) {
  return fmt::format("Goal     {} tokens{}{}\n", abbreviated(goal.tokens),
                     goal.days ? fmt::format(" within {:g} days", *goal.days) : "",
                     goal.gpu_hours ? " for at most " + grouped(flags.number("budget", {0, 1e15})) : "");
}

std::string choice_sentence(const TrainingSize& size, const Offer& offer, const TrainingGoal& goal) {
  const double error = likely_error(offer.scenario);
  std::string text = fmt::format(
      "{} ({} of {}) take {} days and {} GPU-hours{}, as {}. Allowing for the model's usual error, that is {} to {} "
      "days.",
      counted(size.gpus, "GPU"), counted(size.nodes, "node"), offer.name, days_text(size.days),
      abbreviated(size.gpu_hours()), offer.price ? ", which cost " + grouped(size.gpu_hours() * *offer.price) : "",
      strategy_name(size.plan.job, size.gpus), days_text(size.days / (1 + error)), days_text(size.days * (1 + error)));
  if (goal.reliability.failures_per_gpu_year == 0)
    return text + " No time is counted for failures; --failure-rate adds it.";
  return text + fmt::format(" With a failure every {} hours and a checkpoint every {} minutes, {} of the time is lost.",
                            days_text(size.goodput.hours_between_failures),
                            grouped(60 * size.goodput.hours_between_checkpoints), percent(1 - size.goodput.share));
}

std::string failure_sentence(const Json& sizes) {
  if (sizes.empty()) return "No size has a plan.";
  const auto least = [&](const char* key) {
    return *std::ranges::min_element(sizes, {}, [&](const Json& size) { return size[key].get<double>(); });
  };
  const Json fastest = least("days");
  const std::string cheapest =
      fastest["cost"].is_null() ? "" : fmt::format(", and the cheapest costs {}", grouped(least("cost")["cost"]));
  return fmt::format("No size meets the goal. The fastest takes {} days on {}{}.", days_text(fastest["days"]),
                     counted(fastest["gpus"], "GPU"), cheapest);
}

}  // namespace

Answer training_capacity(Request& request, const std::vector<Offer>& offers) {
  std::vector<Frontier> frontiers;
  Json sizes = Json::array();
  Json clusters = Json::array();
  std::string details;
  planner::KeyEffects effects;
  TrainingGoal goal;
  std::size_t winner = 0;
  const TrainingSize* best = nullptr;
  frontiers.reserve(offers.size());
  // Within a budget alone the fastest wins, and otherwise the cheapest.
  const auto burden = [&](const TrainingSize& size, const Offer& offer) {
    return goal.gpu_hours && !goal.days ? size.days : size.gpu_hours() * offer.price.value_or(1);
  };
  for (const Offer& offer : offers) {
    goal = read_training_goal(request.flags, offer);
    const std::size_t index = frontiers.size();
    const Frontier& frontier =
        frontiers.emplace_back(size_training(offer.scenario, goal, capacity_search(request, index, offers.size())));
    for (const TrainingSize& size : frontier.sizes) {
      sizes.push_back(size_json(size, offer));
      append(effects, key_effects(with_nodes(offer.scenario, size.nodes), size.plan));
    }
    const std::string scaling =
        !frontier.sizes.empty() ? scaling_sentence(frontier)
        : frontier.obstacle.empty()
            ? "Nothing was tried."
            : fmt::format("Up to {}, {}.", counted(frontier.obstacle_gpus, "GPU"), frontier.obstacle);
    clusters.push_back({{"cluster", offer.name},
                        {"gpus", frontier.chosen ? Json(frontier.sizes[*frontier.chosen].gpus) : Json()},
                        {"knee_gpus", frontier.sizes.empty() ? Json() : Json(frontier.sizes[frontier.knee].gpus)},
                        {"scaling", scaling}});
    details += "\n" + offer_line(offer) + (frontier.sizes.empty() ? "" : frontier_table(frontier, offer, goal)) +
               paragraph(scaling);
    if (!frontier.chosen) continue;
    const TrainingSize& size = frontier.sizes[*frontier.chosen];
    if (best == nullptr || burden(size, offer) < burden(*best, offers[winner]))
      std::tie(best, winner) = std::pair(&size, index);
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));
  const std::string summary = best != nullptr ? choice_sentence(*best, offers[winner], goal) : failure_sentence(sizes);
  Answer answer = {
      best != nullptr ? size_json(*best, offers[winner]) : Json{{"gpus", nullptr}, {"days", nullptr}, {"job", nullptr}},
      job_lines(offers[0].scenario) + goal_line(request.flags, goal) + "\n" + paragraph(summary) + details,
      best != nullptr};
  answer.json.update({{"ok", answer.verdict}, {"summary", summary}, {"frontier", sizes}, {"clusters", clusters}});
  if (!sizes.empty())
    answer.text +=
        "\n" + strategy_legend(answer.text,
                               goal.reliability.failures_per_gpu_year > 0 ? "lost: to failures and checkpoints." : "");
  if (best == nullptr) return answer;
  request.flags = request.flags.with_text("cluster", with_node_count(request.repeated["cluster"][winner], best->nodes),
                                          "--cluster");
  answer.text += "\nFor its details:\n" + simulate_line(request, best->plan.job);
  return answer;
}

}  // namespace hopcast::tools
