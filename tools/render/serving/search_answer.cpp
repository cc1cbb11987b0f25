#include "hopcast/tools/render/serving/search_answer.hpp"

#include <fmt/format.h>

#include "hopcast/serving/simulation/usual_errors.hpp"
#include "hopcast/tools/render/answers/offers.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/money.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/tools/render/serving/run_answer.hpp"
#include "hopcast/tools/render/serving/wording.hpp"

namespace hopcast::tools {
namespace {

using serving::SearchedOffer;
using serving::ServingPlan;

// Closer than this, the search's own resolution and the model's error could swap two plans.
constexpr double kTooClose = 0.1;

const ServingPlan* best_of_kind(const SearchedOffer& offer, bool is_disaggregated) {
  for (const ServingPlan& plan : offer.found.plans) {
    if (plan.deployment.is_disaggregated() == is_disaggregated) return &plan;
  }
  return nullptr;
}

std::vector<ServingPlan> shown_plans(const SearchedOffer& offer, int top) {
  std::vector<ServingPlan> shown;
  for (const ServingPlan& plan : offer.found.plans) {
    if (std::ssize(shown) < top || &plan == best_of_kind(offer, plan.deployment.is_disaggregated()))
      shown.push_back(plan);
  }
  return shown;
}

Json plan_json(const ServingPlan& plan, const SearchedOffer& offer) {
  Json json = serving_figures(plan.outcome, plan.deployment, plan.load.limits);
  json.update({{"cluster", offer.listing.cluster},
               {"offer", offer.name},
               {"disaggregated", plan.deployment.is_disaggregated()},
               {"most_requests_per_s", plan.most_requests_per_s},
               {"cost_per_hour", json_of(cost_per_hour(plan, offer))},
               {"cost_per_million_tokens", json_of(cost_per_million_tokens(plan, cost_per_hour(plan, offer)))},
               {"confirmed", plan.is_confirmed},
               {"simulated_in_part", plan.is_simulated_in_part},
               {"deployment", to_json(plan.deployment)}});
  return json;
}

void add_plans(Json& list, const std::vector<ServingPlan>& plans, const SearchedOffer& offer) {
  if (list.is_null()) list = Json::array();
  for (const ServingPlan& plan : plans) list.push_back(plan_json(plan, offer));
}

// Those of the frontier have their own rates and mean latencies.
std::string deployment_table(const std::vector<ServingPlan>& plans, const SearchedOffer& offer, bool is_frontier) {
  const bool is_closed = offer.scenario.load.concurrency > 0;
  std::vector<Row> rows = {{"layout", "GPUs", is_frontier || is_closed ? "req/s" : "most req/s", "tok/s/GPU",
                            is_frontier ? "TTFT" : "TTFT p90", is_frontier ? "TPOT" : "TPOT p90"}};
  if (offer.price()) rows[0].emplace_back("per 1M");
  for (const ServingPlan& plan : plans) {
    const serving::Outcome& outcome = plan.outcome;
    const auto time = is_frontier ? &serving::Latencies::mean : &serving::Latencies::p90;
    rows.push_back({layout_name(plan.deployment), grouped(plan.deployment.gpus()),
                    rate_text(is_frontier ? outcome.requests_per_s : plan.most_requests_per_s),
                    grouped(outcome.output_tokens_per_s / plan.deployment.gpus()), to_string(outcome.ttft.*time),
                    outcome.tpot ? to_string(*outcome.tpot.*time) : "-"});
    if (const std::optional<double> cost = cost_per_million_tokens(plan, cost_per_hour(plan, offer)))
      rows.back().push_back(money(*cost, offer.listing.pricing.currency));
  }
  return table("<" + std::string(rows[0].size() - 1, '>'), rows);
}

std::string why_no_plan(const SearchedOffer& offer) {
  const serving::ServingSearch& found = offer.found;
  if (found.layouts == 0) return fmt::format("No layout can run. For the largest, {}.", found.obstacle);
  return fmt::format(
      "No deployment{} keeps within the limits. For a lone request of the mean length, the least TTFT of any "
      "layout is {}, and the least TPOT {}.",
      offer.listing.most_gpus ? " of at most " + counted(*offer.listing.most_gpus, "GPU") : "",
      to_string(found.least_ttft), to_string(found.least_tpot));
}

// By the rate on the same GPUs, or else by the GPUs for the same rate.
std::string disaggregation_verdict(const SearchedOffer& offer, bool by_gpus) {
  const ServingPlan* together = best_of_kind(offer, false);
  const ServingPlan* apart = best_of_kind(offer, true);
  if (offer.scenario.deployment.is_disaggregated()) return "";
  if (apart == nullptr) return " No disaggregated deployment fits and keeps within the limits.";
  if (together == nullptr) return " Only disaggregation keeps within the limits.";
  const auto rate_a_gpu = [](const ServingPlan* plan) { return plan->most_requests_per_s / plan->deployment.gpus(); };
  const double gain = !by_gpus ? apart->most_requests_per_s / together->most_requests_per_s
                      : apart->deployment.gpus() == together->deployment.gpus()
                          ? rate_a_gpu(apart) / rate_a_gpu(together)
                          : 1.0 * together->deployment.gpus() / apart->deployment.gpus();
  const char* verdict = std::abs(gain - 1) < kTooClose ? "is too close to call" : gain > 1 ? "pays" : "does not pay";
  if (by_gpus)
    return fmt::format(" Disaggregation {}: it takes {} against {}.", verdict, counted(apart->deployment.gpus(), "GPU"),
                       grouped(together->deployment.gpus()));
  return fmt::format(" Disaggregation {}: it carries {:.2f} times as much.", verdict, gain);
}

std::string cost_sentence(const ServingPlan& plan, const SearchedOffer& offer) {
  const std::optional<double> cost = cost_per_million_tokens(plan, cost_per_hour(plan, offer));
  return cost ? fmt::format(" A million output tokens cost {}.", money(*cost, offer.listing.pricing.currency)) : "";
}

std::string question_lines(const serving::Scenario& scenario) {
  return model_line(scenario.model) + engine_line(scenario.deployment, scenario.model) + load_lines(scenario.load);
}

void add_frontier_text(std::string& text, const SearchedOffer& offer) {
  if (offer.found.frontier.size() < 2) return;
  text += "\nThe frontier, from the quickest tokens to the cheapest:\n" +
          deployment_table(offer.found.frontier, offer, true);
}

std::string search_legend(std::string_view text, const SearchedOffer& offer) {
  std::string more = "p90: what nine requests in ten are within. tok/s/GPU: output tokens a second for each GPU.";
  if (offer.scenario.load.concurrency == 0) more += " most req/s: the highest rate within the limits.";
  if (offer.price()) more += " per 1M: the cost of a million output tokens.";
  return "\n" + layout_legend(text, more);
}

std::string deployment_sentences(const SearchedOffer& offer) {
  const ServingPlan& best = offer.found.plans[0];
  std::string text;
  if (const int paid = paid_gpus(best, offer); paid > best.deployment.gpus())
    text += fmt::format(" Whole nodes are bought, and {} of their {} are in use.", grouped(best.deployment.gpus()),
                        counted(paid, "GPU"));
  if (best.load.concurrency == 0)
    text +=
        fmt::format(" The deployment keeps within the limits up to {} requests/s, with nothing spare for a failure.",
                    rate_text(best.most_requests_per_s));
  text += cost_sentence(best, offer) + disaggregation_verdict(offer, true);
  return text.empty() ? text : text.substr(1);
}

Contest fleet_contest(const std::vector<SearchedOffer>& offers, const cost_models::Profile& profile) {
  Contest contest = {.serves = true, .alike_error = serving::usual_errors().throughput};
  for (const SearchedOffer& offer : offers) {
    contest.bids.push_back(bid_of(offer, profile));
    contest.shortfalls.push_back(offer.found.plans.empty() ? why_no_plan(offer) : "");
  }
  return contest;
}

}  // namespace

Answer deployments_answer(const SearchedOffer& offer, int top) {
  const serving::Load& load = offer.scenario.load;
  const std::vector<ServingPlan> plans = shown_plans(offer, top);
  Answer answer = {.json = {{"workload", "serving"}, {"layouts", offer.found.layouts}}, .verdict = !plans.empty()};
  add_plans(answer.json["plans"], plans, offer);
  add_plans(answer.json["frontier"], offer.found.frontier, offer);
  std::string summary = plans.empty() ? why_no_plan(offer) : "";
  std::string tables;
  if (!plans.empty()) {
    const ServingPlan& best = plans[0];
    summary = fmt::format("The best is {}, which serves {}{} requests/s, or {} output tokens/s.",
                          layout_name(best.deployment), load.concurrency > 0 ? "" : "up to ",
                          rate_text(best.most_requests_per_s), grouped(best.outcome.output_tokens_per_s));
    if (load.concurrency == 0 && best.most_requests_per_s < load.requests_per_s) {
      summary += fmt::format(" That is NOT the {} that the load has; `hopcast capacity` finds the GPUs for it.",
                             rate_text(load.requests_per_s));
      answer.verdict = false;
    }
    summary += cost_sentence(best, offer) + disaggregation_verdict(offer, false);
    tables = "\n" + deployment_table(plans, offer, false);
    add_frontier_text(tables, offer);
    tables += search_legend(tables, offer);
  }
  answer.json.update({{"ok", answer.verdict}, {"summary", summary}});
  answer.text =
      cluster_line(offer.scenario.cluster) + question_lines(offer.scenario) + "\n" + paragraph(summary) + tables;
  return answer;
}

Answer fleet_answer(const std::vector<SearchedOffer>& offers, const cost_models::Profile& profile, int top,
                    bool is_interrupted) {
  const std::optional<std::size_t> winner = cheapest_offer(offers, profile);
  Answer answer = {.json = {{"gpus", nullptr}}, .verdict = winner.has_value()};
  Contest contest = fleet_contest(offers, profile);
  contest.is_interrupted = is_interrupted;
  if (winner) {
    answer.json = plan_json(offers[*winner].found.plans[0], offers[*winner]);
    contest.remarks = {deployment_sentences(offers[*winner])};
  } else {
    contest.remarks = {offers.size() > 1 ? "No cluster has a deployment within the limits." : contest.shortfalls[0]};
  }
  answer.json["workload"] = "serving";
  const std::string conclusion = add_contest(answer.json, contest);
  std::string tables;
  for (const SearchedOffer& offer : offers) {
    const std::vector<ServingPlan> plans = shown_plans(offer, top);
    add_plans(answer.json["plans"], plans, offer);
    add_plans(answer.json["frontier"], offer.found.frontier, offer);
    tables += "\n" + offer_line(offer.name, offer.scenario.cluster, offer.listing.pricing);
    if (!plans.empty()) tables += deployment_table(plans, offer, false);
    if (plans.empty() && offers.size() > 1 && !is_interrupted) tables += paragraph(why_no_plan(offer));
  }
  if (winner) {
    add_frontier_text(tables, offers[*winner]);
    tables += search_legend(tables, offers[*winner]);
  }
  answer.text = question_lines(offers[0].scenario) + "\n" + conclusion + tables;
  return answer;
}

}  // namespace hopcast::tools
