#include "hopcast/tools/commands/capacity.hpp"

#include <cctype>
#include <cmath>
#include <exception>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/planner/questions/bids.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/commands/serving/searching.hpp"
#include "hopcast/tools/commands/support/framework_limits.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/learned_routing.hpp"
#include "hopcast/tools/commands/support/listed_offers.hpp"
#include "hopcast/tools/commands/support/search_flags.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/assumptions.hpp"
#include "hopcast/tools/render/answers/serving_quote.hpp"
#include "hopcast/tools/render/answers/training_quote.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

Offer load_offer(Request& request, const planner::NamedListing& listed) {
  choose_offer(request, listed);
  Offer offer = {.name = listed.name, .scenario = load_scenario(request), .listing = listed.listing};
  const topology::Cluster& cluster = offer.scenario.cluster;
  offer.price = likely_price(cluster.gpu(0), listed.listing.pricing);
  const input::Object& file = cluster.spec().file;
  if (file.has("node_types"))
    file.fail("node_types", "capacity counts nodes of one type; give each type as a --cluster of its own");
  const int per_node = cluster.type({}).gpu_count();
  if (listed.listing.most_gpus.value_or(per_node) < per_node)
    throw input::Error(listed.origin, fmt::format("one node has {} GPUs, which is more than max_gpus", per_node));
  if (read_max_gpus(request.flags, per_node) < per_node)
    request.warnings.push_back(
        fmt::format("one node of {} has {} GPUs, so it is tried though --max-gpus is less", listed.name, per_node));
  warn_of_node_count(request, cluster);
  add_warnings(request, cost_models::Platform(cluster, offer.scenario.profile));
  return offer;
}

// An offer on which the job cannot run at all, as for want of fp8, is left out unless they all are.
std::vector<Offer> load_offers(Request& request, const std::vector<planner::NamedListing>& listings) {
  std::vector<Offer> offers;
  std::exception_ptr first_error;
  for (const planner::NamedListing& listed : listings) {
    try {
      offers.push_back(load_offer(request, listed));
    } catch (const input::Error& error) {
      if (!first_error) first_error = std::current_exception();
      request.warnings.push_back(fmt::format("the offer '{}' is left out: {}", listed.name, error.what()));
    }
  }
  if (offers.empty()) std::rethrow_exception(first_error);
  return offers;
}

planner::TrainingGoal read_training_goal(const input::Object& flags) {
  planner::TrainingGoal goal = {.tokens = read_token_count(flags, "tokens"), .most_gpus = read_max_gpus(flags)};
  goal.wants_cheapest = flags.has("offers");
  if (flags.has("days")) goal.days = flags.number("days", {1e-3, 1e5});
  for (const char* key : {"checkpoint_s", "restart_s"}) {
    if (flags.has(key) && !flags.has("failure_rate")) flags.fail(key, "this needs --failure-rate");
  }
  planner::Reliability& reliability = goal.reliability;
  reliability = {flags.number("failure_rate", {0, 1000}, 0),
                 sim::seconds(flags.number("checkpoint_s", {0.01, 86400}, reliability.checkpoint.seconds())),
                 sim::seconds(flags.number("restart_s", {0, 86400}, reliability.restart.seconds()))};
  return goal;
}

// Of the plan that was chosen, on its number of nodes.
void add_assumptions(Answer& answer, Request& request, const planner::Scenario& scenario,
                     const planner::Prediction& plan) {
  warn_of_broken_rules(request, scenario, plan.job);
  if (is_interrupted(request)) return;
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  planner::SearchTables tables(scenario, platform);
  add_gain_without_limits(answer, tables, &plan, capacity_search(request, 0, 1));
  const std::vector<SkewedPlan> skewed = under_learned_routing(tables, {plan});
  if (skewed.empty()) return;
  answer.json["learned_routing"] = learned_routing_json(skewed[0]);
  answer.text += both_routings_text({plan}, skewed);
}

Answer run_capacity(Request& request) {
  const input::Names of_jobs = {"tokens",    "days",         "budget",         "failure_rate", "checkpoint_s",
                                "restart_s", "tokens_per_s", "max_latency_ms", kNoLimitsFlag};
  if (asks_about_serving(request, of_jobs, {"emit", "output"})) return size_deployment(request);
  input::Object& flags = request.flags;
  const bool serves = flags.has("tokens_per_s");
  if (!serves && !flags.has("tokens"))
    flags.fail("tokens", "give the tokens to train on, such as 14.8T, or a --load to serve");
  for (const char* key : serves ? std::vector{"tokens", "days", "budget", "failure_rate", "checkpoint_s", "restart_s"}
                                : std::vector{"max_latency_ms"}) {
    if (flags.has(key))
      flags.fail(key, serves ? "this is for training, and --tokens-per-s for serving"
                             : "this is for serving, with --tokens-per-s");
  }
  const bool holds_batch = flags.has("global_batch");
  if (serves && !holds_batch) flags = flags.with("global_batch", "1", "--global-batch");
  const std::vector<Offer> offers = load_offers(request, serves ? offers_to_serve(request) : listed_offers(request));
  if (offers[0].scenario.job.serves() != serves)
    flags.fail(serves ? "tokens_per_s" : "tokens",
               serves ? "this needs --phase prefill or decode" : "this is for training; to serve, give --tokens-per-s");
  return serves ? serving_capacity(request, offers, holds_batch) : training_capacity(request, offers);
}

}  // namespace

double read_token_count(const input::Object& flags, std::string_view key) {
  std::string text = flags.text(key);
  const int suffix = text.empty() ? 0 : std::toupper(static_cast<unsigned char>(text.back()));
  const std::size_t power = std::string_view("KMBT").find(static_cast<char>(suffix == 'G' ? 'B' : suffix));
  if (power != std::string_view::npos) text.pop_back();
  const double count =
      input::parse_number(text).value_or(0) * (power == std::string_view::npos ? 1 : std::pow(1000, power + 1));
  if (count < 1 || count > 1e18)
    flags.fail(key,
               fmt::format("expected a count such as 50k, 300B or 14.8T, not '{}'", input::printable(flags.text(key))));
  return count;
}

std::string with_node_count(const std::string& cluster, int nodes) {
  const std::size_t end = cluster.find_last_not_of("0123456789");
  return fmt::format("{}:{}", end != std::string::npos && cluster[end] == ':' ? cluster.substr(0, end) : cluster,
                     nodes);
}

planner::SearchOptions capacity_search(const Request& request, std::size_t index, std::size_t count) {
  planner::SearchOptions options = {.threads = read_threads(request.flags, 0),
                                    .interrupted = request.interrupted,
                                    .keeps_to_framework = keeps_to_framework(request)};
  if (request.progress)
    options.progress = [&request, index, count](double share) { request.progress((index + share) / count); };
  return options;
}

Command capacity_command() {
  Command command = {
      .name = "capacity",
      .summary = "Find how many GPUs, and whose, meet a deadline, a budget or a load for the least money",
      .examples = {"--cluster dgx-h100 --model llama-3.1-8b --seq-len 8k --global-batch 512 --tokens 1T --days 20",
                   "--cluster dgx-h100 --cluster dgx-a100 --price 2.5 --price 1.2 --model llama-2-7b \\\n"
                   "    --seq-len 4k --global-batch 256 --tokens 300B --budget 90000 --failure-rate 0.17",
                   "--offers examples/offers.csv --model llama-3.1-8b --seq-len 8k --global-batch 512 \\\n"
                   "    --tokens 1T --days 20 --max-gpus 256",
                   "--cluster dgx-h100 --model llama-3.1-70b --phase decode --seq-len 4k \\\n"
                   "    --tokens-per-s 200k --max-latency-ms 40",
                   "--cluster dgx-h100 --model llama-3.1-70b --load examples/serving/chat.json --price 2.5"},
      .flags = {{"tokens", "COUNT", "The tokens to train on, such as 300B or 14.8T"},
                {"days", "X", "The deadline, in days"},
                {"budget", "X", "The most to spend, in the unit of --price"},
                {"price", "X", "The price of a GPU-hour: one for all, or one for each --cluster"},
                {"max_gpus", "N", "The most GPUs to consider (131072; with --phase, 512 an instance)"},
                {"failure_rate", "X", "Failures of one GPU in a year; Llama 3's run had 0.17"},
                {"checkpoint_s", "X", "Time that a checkpoint stops the job for (60)"},
                {"restart_s", "X", "Time from a failure until steps run again (600)"},
                {"tokens_per_s", "COUNT", "The token rate to serve, with --phase prefill or decode"},
                {"max_latency_ms", "X", "With --phase, the limit on the first token or on each later one"},
                kThreadsFlag,
                no_limits_flag(),
                kOffersFlag},
      .takes_job = true,
      .run = run_capacity,
      .repeats = {"cluster", "price"}};
  for (const Flag& flag : serving_flags()) command.flags.push_back(flag);
  for (Flag flag : {kEngineEmitFlag, output_flag("output", "Write the deployment here, for --deployment")}) {
    flag.group = kLoadFlag.group;
    command.flags.push_back(flag);
  }
  return command;
}

Answer training_capacity(Request& request, const std::vector<Offer>& offers) {
  const planner::TrainingGoal goal = read_training_goal(request.flags);
  std::optional<double> budget;
  if (request.flags.has("budget")) {
    if (!offers[0].price) request.flags.fail("budget", "this needs the --price of a GPU-hour");
    budget = request.flags.number("budget", {1e-6, 1e15});
  }
  const auto announce = [&](const Offer& offer, const planner::Frontier& frontier) {
    announce_offer(request, offer.name, frontier.chosen ? frontier.sizes[*frontier.chosen].gpus : 0);
  };
  const planner::TrainingQuote quote = quote_training(offers, goal, budget, capacity_search(request, 0, 1), announce);
  planner::KeyEffects effects;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    for (const planner::TrainingSize& size : quote.frontiers[index].sizes)
      append(effects, key_effects(with_nodes(offers[index].scenario, size.nodes), size.plan));
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));

  Answer answer = training_answer(offers, goal, budget, quote, is_interrupted(request));
  if (!quote.winner) return answer;
  add_assumptions(answer, request, with_nodes(offers[*quote.winner].scenario, quote.best()->nodes), quote.best()->plan);
  const std::string cluster = with_node_count(listing_of(offers[*quote.winner]).cluster, quote.best()->nodes);
  request.flags = request.flags.with_text("cluster", cluster, "--cluster");
  answer.text += "\nFor its details:\n" + simulate_line(request, quote.best()->plan.job);
  return answer;
}

Answer serving_capacity(Request& request, const std::vector<Offer>& offers, bool holds_batch) {
  const input::Object flags = request.flags;
  planner::ServingGoal goal = {.tokens_per_s = read_token_count(flags, "tokens_per_s"),
                               .most_gpus = read_max_gpus(flags, 512),
                               .holds_batch = holds_batch};
  if (flags.has("max_latency_ms")) goal.latency = sim::microseconds(1000 * flags.number("max_latency_ms", {1e-3, 1e9}));
  const auto announce = [&](const Offer& offer, const planner::Fleets& fleets) {
    announce_offer(request, offer.name, fleets.chosen ? fleets.sizes[*fleets.chosen].gpus() : 0);
  };
  const planner::ServingQuote quote = quote_serving(offers, goal, capacity_search(request, 0, 1), announce);
  planner::KeyEffects effects;
  for (std::size_t index = 0; index < offers.size(); ++index) {
    for (const planner::Fleet& fleet : quote.fleets[index].sizes)
      append(effects, key_effects(with_nodes(offers[index].scenario, fleet.nodes), fleet.plan));
  }
  warn_of_keys_idle_in_plans(request, std::move(effects));

  Answer answer = serving_answer(offers, goal, quote, is_interrupted(request));
  if (!quote.winner) return answer;
  const traces::Job& job = quote.best()->plan.job;
  const std::string cluster = with_node_count(listing_of(offers[*quote.winner]).cluster, quote.best()->nodes);
  request.flags = flags.with_text("cluster", cluster, "--cluster")
                      .with("global_batch", std::to_string(job.global_batch), "--global-batch");
  answer.text += "\nFor the details of one instance:\n" + simulate_line(request, job);
  return answer;
}

}  // namespace hopcast::tools
