#include "hopcast/tools/commands/serving/searching.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>
#include <tbb/task_arena.h>

#include "hopcast/input/files.hpp"
#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/tools/commands/capacity.hpp"
#include "hopcast/tools/commands/serving/launching.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/commands/support/listed_offers.hpp"
#include "hopcast/tools/commands/support/search_flags.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/serving/search_answer.hpp"
#include "hopcast/tools/render/serving/wording.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::tools {
namespace {

using serving::SearchedOffer;
using serving::ServingPlan;

SearchedOffer search_offer(Request& request, const planner::NamedListing& listed, const cost_models::Profile& profile,
                           serving::ServingSearchOptions options) {
  const input::Object& flags = request.flags;
  SearchedOffer offer = {listed.name, load_serving(request), listed.listing};
  options.most_gpus = std::min(options.most_gpus, listed.listing.most_gpus.value_or(options.most_gpus));
  add_warnings(request, cost_models::Platform(offer.scenario.cluster, profile));
  options.interrupted = request.interrupted;
  // Half of those shown are of each kind.
  options.finalists = std::max(options.finalists, read_top(flags) / 2);
  const int cores = tbb::this_task_arena::max_concurrency();
  tbb::task_arena arena(std::min(cores, read_threads(flags, cores)));
  offer.found = arena.execute([&] { return search_serving(offer.scenario, profile, options); });
  return offer;
}

// Degrees of one are left out, but for the replicas, which keep a pool from being empty.
std::vector<std::string> deployment_sets(const serving::Deployment& deployment) {
  constexpr std::array kPassedOver = {"/format_version", "/tp", "/attention_dp", "/pp", "/ep"};
  const Json leaves = to_json(deployment).flatten();
  std::vector<std::string> sets;
  for (const auto& leaf : leaves.items()) {
    std::string path = leaf.key();
    const Json& value = leaf.value();
    if (value == 1 && std::ranges::any_of(kPassedOver, [&](const char* key) { return path.ends_with(key); })) continue;
    std::ranges::replace(path, '/', '.');
    sets.push_back(fmt::format("deployment{}={}", path, value.is_string() ? value.get<std::string>() : value.dump()));
  }
  return sets;
}

// The command that simulates the plan again, in full.
std::string serving_line(const Request& request, const ServingPlan& plan) {
  std::vector<std::pair<std::string, std::string>> words;
  for (const char* flag : {"cluster", "gpu", "model", "profile", "load", "max_ttft_ms", "max_tpot_ms"}) {
    if (request.flags.has(flag)) words.emplace_back(flag, request.flags.text(flag));
  }
  for (const std::string& set : request.sets) {
    if (!set.starts_with("deployment.")) words.emplace_back("set", set);
  }
  const serving::Load& load = plan.load;
  const bool has_own_rate = load.requests_per_s == load.file.number("requests_per_s", {0, 1e9}, 0);
  if (!has_own_rate) words.emplace_back("set", fmt::format("load.requests_per_s={}", load.requests_per_s));
  if (load.concurrency == 0 && !load.trace) words.emplace_back("set", fmt::format("load.requests={}", load.requests));
  if (load.trace_repeats > 1) words.emplace_back("set", fmt::format("load.trace_repeats={}", load.trace_repeats));
  if (request.flags.has("output")) {
    words.emplace_back("deployment", request.flags.text("output"));
  } else {
    for (std::string& set : deployment_sets(plan.deployment)) words.emplace_back("set", std::move(set));
  }
  return command_text("serving", words);
}

// What the chosen plan assumes, how to look at it closely, and the files that the flags ask for.
void add_chosen(Answer& answer, Request& request, const SearchedOffer& offer, const topology::Cluster& cluster,
                const cost_models::Profile& profile) {
  const ServingPlan& plan = offer.found.plans[0];
  const cost_models::Platform platform(cluster, profile);
  const serving::Service service(platform, offer.scenario.model, plan.deployment, offer.found.longest);
  std::ranges::copy(service.warnings(), std::back_inserter(request.warnings));
  std::vector<std::string> assumptions = serving_assumptions(service, plan.load);
  if (plan.is_simulated_in_part)
    assumptions.emplace_back("Only some of the replicas were simulated, and the rest lie as well on the network.");
  if (plan.is_confirmed) assumptions.emplace_back("Only the best plan of each kind is confirmed by a long run.");
  answer.json["assumptions"] = assumptions;
  answer.text += "\n" + assumptions_text(assumptions) + "\nFor its details:\n" + serving_line(request, plan);
  add_launch(answer, request, service, plan.load);
  if (request.flags.has("output"))
    input::replace_file(request.flags.text("output"), to_json(plan.deployment).dump(2) + "\n");
}

}  // namespace

Answer plan_deployment(Request& request) {
  take_engine_from_emit(request);
  const cost_models::Profile profile = load_profile(request);
  const SearchedOffer offer = search_offer(request, lone_offer(request), profile, {.progress = request.progress});
  Answer answer = deployments_answer(offer, read_top(request.flags));
  if (!offer.found.plans.empty()) add_chosen(answer, request, offer, offer.scenario.cluster, profile);
  return answer;
}

Answer size_deployment(Request& request) {
  constexpr int kShownOfEach = 5;
  take_engine_from_emit(request);
  const cost_models::Profile profile = load_profile(request);
  const std::vector<planner::NamedListing> listings = offers_to_serve(request);
  serving::ServingSearchOptions options = {.finds_fewest_gpus = true, .most_gpus = read_max_gpus(request.flags)};
  std::vector<SearchedOffer> offers;
  if (request.progress)
    options.progress = [&](double share) { request.progress((offers.size() + share) / listings.size()); };
  for (const planner::NamedListing& listed : listings) {
    choose_offer(request, listed);
    SearchedOffer offer = search_offer(request, listed, profile, options);
    warn_of_node_count(request, offer.scenario.cluster);
    order_by_cost(offer);
    announce_offer(request, offer.name, offer.found.plans.empty() ? 0 : paid_gpus(offer.found.plans[0], offer));
    offers.push_back(std::move(offer));
  }
  Answer answer = fleet_answer(offers, profile, kShownOfEach, is_interrupted(request));
  const std::optional<std::size_t> winner = cheapest_offer(offers, profile);
  if (!winner) return answer;

  const SearchedOffer& offer = offers[*winner];
  const int nodes = serving::nodes_spanned(offer.found.plans[0].deployment, offer.scenario.cluster);
  request.flags = request.flags.with_text("cluster", with_node_count(offer.listing.cluster, nodes), "--cluster");
  add_chosen(answer, request, offer, topology::with_node_count(offer.scenario.cluster, nodes), profile);
  return answer;
}

}  // namespace hopcast::tools
