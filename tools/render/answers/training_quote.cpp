#include "hopcast/tools/render/answers/training_quote.hpp"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "hopcast/planner/questions/bids.hpp"
#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/render/answers/offers.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/money.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Frontier;
using planner::Offer;
using planner::TrainingGoal;
using planner::TrainingSize;

Json size_json(const TrainingSize& size, const Offer& offer) {
  const double error = step_error(size, offer);
  return {{"gpus", size.gpus},
          {"days", size.days},
          {"job", to_json(size.plan.job)},
          {"cluster", listing_of(offer).cluster},
          {"offer", offer.name},
          {"nodes", size.nodes},
          {"strategy", strategy_name(size.plan.job, size.gpus)},
          {"days_range", {size.days / (1 + error), size.days * (1 + error)}},
          {"gpu_hours", size.gpu_hours()},
          {"cost", json_of(cost_of(size, offer))},
          {"step_time_s", size.plan.step.time.seconds()},
          {"mfu", size.plan.mfu},
          {"goodput", size.goodput.share},
          {"breakdown_s", split_json(size.plan.step.split)},
          {"meets_goal", size.meets_goal}};
}

std::string cause_of_waste(const TrainingSize& frugal, const TrainingSize& dear) {
  const std::optional<planner::StepPart> part = dearest_part(frugal, dear);
  if (!part) return fmt::format("failures and checkpoints take {} of the time", percent(1 - dear.goodput.share));
  if (part == planner::StepPart::compute)
    return "the batch is spread so thin that kernels are small and less efficient";
  const auto share = [&](const TrainingSize& size) {
    return percent(breakdown_of(size.plan.step.split).at(*part) / size.plan.step.time);
  };
  return fmt::format("{} grows from {} to {} of the step", part_name(*part), share(frugal), share(dear));
}

std::string scaling_sentence(const Frontier& frontier) {
  if (frontier.sizes.empty()) {
    if (frontier.obstacle.empty()) return "Nothing was tried.";
    return fmt::format("Up to {}, {}.", counted(frontier.obstacle_gpus, "GPU"), frontier.obstacle);
  }
  const TrainingSize& knee = frontier.sizes[frontier.knee];
  const TrainingSize& frugal = frontier.sizes[frontier.frugal];
  if (frontier.knee + 1 < frontier.sizes.size()) {
    const TrainingSize& dear = frontier.sizes[frontier.knee + 1];
    return fmt::format("Scaling stops paying after {}: {} take {:.0f}% more GPU-hours than {} do, mostly because {}.",
                       counted(knee.gpus, "GPU"), grouped(dear.gpus), 100 * (dear.gpu_hours() / frugal.gpu_hours() - 1),
                       grouped(frugal.gpus), cause_of_waste(frugal, dear));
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
                    three_figures(size.days), abbreviated(size.gpu_hours())});
    if (const std::optional<double> cost = cost_of(size, offer))
      rows.back().push_back(short_money(*cost, offer.listing.pricing.currency));
    if (fails) rows.back().push_back(percent(1 - size.goodput.share));
  }
  return table("<><" + std::string(rows[0].size() - 3, '>'), rows);
}

std::string training_goal_line(const TrainingGoal& goal, std::optional<double> budget, std::string_view currency) {
  return fmt::format("Goal     {} tokens{}{}\n", abbreviated(goal.tokens),
                     goal.days ? fmt::format(" within {:g} days", *goal.days) : "",
                     budget ? " for at most " + exact_money(*budget, currency) : "");
}

// The cheapest size need not be the smallest, which may be easier to get.
std::string fewest_sentence(const Frontier& frontier, const TrainingSize& chosen, const TrainingGoal& goal) {
  const auto fewest = std::ranges::find_if(frontier.sizes, &TrainingSize::meets_goal);
  if (!goal.days || fewest->gpus == chosen.gpus) return "";
  return fmt::format("As few as {} of these GPUs meet the deadline, in {} days, but take {} more GPU-hours.",
                     grouped(fewest->gpus), three_figures(fewest->days),
                     percent(fewest->gpu_hours() / chosen.gpu_hours() - 1));
}

// Where the chosen size could be late, the cheapest that is in time even at the slow end of its range.
std::string safer_sentence(const Frontier& frontier, const TrainingSize& chosen, const Offer& offer,
                           const TrainingGoal& goal) {
  const auto is_safe = [&](const TrainingSize& size) { return size.days * (1 + step_error(size, offer)) <= goal.days; };
  if (!goal.days || is_safe(chosen)) return "";
  const TrainingSize* safer = nullptr;
  for (const TrainingSize& size : frontier.sizes) {
    if (size.meets_goal && is_safe(size) && (safer == nullptr || size.gpu_hours() < safer->gpu_hours())) safer = &size;
  }
  if (safer == nullptr) return "";
  const std::optional<double> cost = cost_of(*safer, offer);
  return fmt::format("To be in time even then, take {} of these GPUs, which need {} days{}.", grouped(safer->gpus),
                     three_figures(safer->days), cost ? " and " + money(*cost, offer.listing.pricing.currency) : "");
}

std::string failures_sentence(const TrainingSize& size, const TrainingGoal& goal) {
  if (goal.reliability.failures_per_gpu_year == 0) return "No time is counted for failures; --failure-rate adds it.";
  return fmt::format("With a failure every {} hours and a checkpoint every {} minutes, {} of the time is lost.",
                     three_figures(size.goodput.hours_between_failures),
                     grouped(60 * size.goodput.hours_between_checkpoints), percent(1 - size.goodput.share));
}

// How near the sizes of these offers come to the goal.
std::string shortfall_sentence(std::span<const Offer> offers, std::span<const Frontier> frontiers) {
  const TrainingSize* fastest = nullptr;
  std::optional<double> cheapest;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    for (const TrainingSize& size : frontiers[index].sizes) {
      if (fastest == nullptr || size.days < fastest->days) fastest = &size;
      if (const std::optional<double> cost = cost_of(size, offers[index]))
        cheapest = std::min(*cost, cheapest.value_or(*cost));
    }
  }
  if (fastest == nullptr) return "No size has a plan.";
  return fmt::format(
      "No size meets the goal. The fastest takes {} days on {}{}.", three_figures(fastest->days),
      counted(fastest->gpus, "GPU"),
      cheapest ? ", and the cheapest costs " + money(*cheapest, offers[0].listing.pricing.currency) : "");
}

Contest training_contest(const std::vector<Offer>& offers, const TrainingGoal& goal, std::optional<double> budget,
                         const planner::TrainingQuote& quote) {
  Contest contest = {.merit = merit_of(goal, budget.has_value()),
                     .alike_error = planner::measured_errors().difference,
                     .budget = budget,
                     .deadline_days = goal.days};
  for (std::size_t index = 0; index < offers.size(); ++index) {
    contest.bids.push_back(training_bid(offers[index], quote.frontiers[index]));
    contest.shortfalls.push_back(shortfall_sentence({&offers[index], 1}, {&quote.frontiers[index], 1}));
  }
  if (quote.winner) {
    const Frontier& frontier = quote.frontiers[*quote.winner];
    contest.safer_choice = safer_sentence(frontier, *quote.best(), offers[*quote.winner], goal);
    contest.remarks = {fewest_sentence(frontier, *quote.best(), goal), failures_sentence(*quote.best(), goal)};
    if (!goal.days && !budget && frontier.chosen != frontier.frugal)
      contest.remarks[0] = "With no deadline or budget, this is the largest size at which scaling still pays.";
  } else {
    contest.remarks = {shortfall_sentence(offers, quote.frontiers)};
  }
  return contest;
}

}  // namespace

Answer training_answer(const std::vector<planner::Offer>& offers, const planner::TrainingGoal& goal,
                       std::optional<double> budget, const planner::TrainingQuote& quote, bool is_interrupted) {
  Json sizes = Json::array();
  Json clusters = Json::array();
  std::string details;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    const Offer& offer = offers[index];
    const Frontier& frontier = quote.frontiers[index];
    for (const TrainingSize& size : frontier.sizes) sizes.push_back(size_json(size, offer));
    const std::string scaling = scaling_sentence(frontier);
    clusters.push_back({{"cluster", listing_of(offer).cluster},
                        {"offer", offer.name},
                        {"gpus", frontier.chosen ? Json(frontier.sizes[*frontier.chosen].gpus) : Json()},
                        {"knee_gpus", frontier.sizes.empty() ? Json() : Json(frontier.sizes[frontier.knee].gpus)},
                        {"scaling", scaling}});
    details += "\n" + offer_line(offer) + (frontier.sizes.empty() ? "" : frontier_table(frontier, offer, goal)) +
               paragraph(scaling);
  }

  Answer answer = {.json = {{"gpus", nullptr}, {"days", nullptr}, {"job", nullptr}},
                   .verdict = quote.winner.has_value()};
  if (quote.winner) answer.json = size_json(*quote.best(), offers[*quote.winner]);
  Contest contest = training_contest(offers, goal, budget, quote);
  contest.is_interrupted = is_interrupted;
  const std::string conclusion = add_contest(answer.json, contest);
  answer.json.update({{"frontier", sizes}, {"clusters", clusters}});
  answer.text = job_lines(offers[0].scenario) + training_goal_line(goal, budget, offers[0].listing.pricing.currency) +
                "\n" + conclusion + details;
  const bool fails = goal.reliability.failures_per_gpu_year > 0;
  const std::string columns = fmt::format(">: the size chosen on that cluster. {}{}", kMfuLegend,
                                          fails ? " lost: the time lost to failures and checkpoints." : "");
  if (!sizes.empty()) answer.text += "\n" + strategy_legend(details, columns);
  return answer;
}

}  // namespace hopcast::tools
