#include "hopcast/planner/moe/layer.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "hopcast/planner/moe/layer_slices.hpp"
#include "hopcast/planner/moe/summary.hpp"

namespace hopcast::planner {
namespace {

using cost_models::ExpertGroup;
using traces::Backend;

// Each event solves again the rates of about every copy under way, so the cost is their product with the copies.
constexpr double kAffordableCopyCost = 3e5;
constexpr double kMostCopyCost = 2e9;

// Every group runs the layer at once. Those that could slow the first share its last node, or a leaf that can fill.
std::deque<ExpertGroup> groups_on(const cost_models::Platform& platform, int ep) {
  constexpr int kMostRanks = 1024;
  const topology::Cluster& cluster = platform.cluster();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  std::deque<ExpertGroup> groups;
  for (topology::Rank first = 0; first + ep <= std::min(kMostRanks, cluster.gpu_count()); first += ep) {
    const bool shares_leaf = first > 0 && groups[0].comm().is_networked() &&
                             (fabric.oversubscription > 1 || fabric.routing == topology::Routing::ecmp);
    const int span = shares_leaf ? fabric.nodes_per_leaf : 1;
    if (cluster.place(first).node / span > cluster.place(ep - 1).node / span) break;
    std::vector<topology::Rank> ranks(ep);
    std::iota(ranks.begin(), ranks.end(), first);
    groups.emplace_back(platform, std::move(ranks));
    if (groups.back().nodes() != groups.front().nodes()) groups.pop_back();
  }
  return groups;
}

void check_backend(const ExpertGroup& group, const traces::ExchangeSpec& exchange) {
  const std::string_view cause = obstacle(group, exchange);
  if (cause.empty()) return;
  if (exchange.backend == Backend::aggregated)
    throw input::Error("--path", fmt::format("'p2p' cannot run here: {}; use auto or host-bounce", cause));
  input::Names others;
  for (std::size_t index = 0; index < traces::kBackendNames.size(); ++index) {
    if (obstacle(group, {static_cast<Backend>(index)}).empty()) others.push_back(traces::kBackendNames[index]);
  }
  throw input::Error("--backend", fmt::format("'{}' cannot run here: {}; the choices are {}", name_of(exchange.backend),
                                              cause, fmt::join(others, ", ")));
}

}  // namespace

MoeLayer::MoeLayer(const cost_models::Platform& platform, LayerSetup setup)
    : platform_(platform),
      setup_(std::move(setup)),
      groups_(groups_on(platform, setup_.ep)),
      placement_(place_experts(setup_.routing, setup_.model.experts, setup_.ep, setup_.tokens)) {}

LayerPlan MoeLayer::plan(const LayerSetting& setting, int batches, int waves) const {
  check_backend(groups_[0], setting.exchange);
  // DeepEP's waves are one kernel, even when a phase is timed in one piece.
  const bool is_one_kernel = setting.overlap == Overlap::waves && setting.exchange.backend == Backend::deepep;
  const traces::Job job = prefill_of(setup_, setting.exchange, is_one_kernel ? std::max(2, waves) : waves, groups_[0]);
  const LayerSlicer whole(setup_.model, job, placement_, groups_, setup_.tokens);
  LayerPlan plan = {.shared = whole.shared_experts(), .hides_shared = setting.overlap != Overlap::none};
  if (setting.overlap == Overlap::early) plan.lead = setup_.lead ? RankTimes{*setup_.lead} : whole.mixer_output();
  if (batches > 1) {
    plan.slices.assign(batches, LayerSlicer(setup_.model, job, placement_, groups_, setup_.tokens / batches).slice({}));
  } else {
    for (int wave = 0; wave < waves; ++wave) plan.slices.push_back(whole.slice({wave, waves}));
  }
  if (setting.exchange.backend != Backend::aggregated) return plan;

  double copies = 0;
  for (const Slice& slice : plan.slices) {
    for (const ExchangePhase& exchange_phase : slice.consignments) {
      for (const auto& [size, count] : exchange_phase.haul.tally.messages) copies += count;
    }
  }
  const double cost = copies * std::min(copies, 1.0 * groups_.size() * setup_.ep * setting.exchange.concurrency);
  if (setup_.exact && cost > kMostCopyCost) {
    throw input::Error(
        "--exact",
        fmt::format("{:.0f} copies among {} ranks are too many; use a larger threshold, or leave this flag out", copies,
                    setup_.ep));
  }
  plan.by_copies = setup_.exact || cost <= kAffordableCopyCost;
  return plan;
}

LayerResult MoeLayer::simulate(LayerSetting setting) const {
  if (setting.overlap == Overlap::waves && setting.waves == 0) {
    std::vector<LayerResult> results;
    for (const int waves : kUsualWaves) results.push_back(simulate({setting.exchange, Overlap::waves, waves}));
    return std::ranges::min(results, {}, &LayerResult::time);
  }
  const int batches = setting.overlap == Overlap::two_batch ? 2 : 1;
  const LayerPlan layer = plan(setting, batches, setting.overlap == Overlap::waves ? setting.waves : 1);
  const PlanOutcome outcome = run_plan(layer, groups_, setting.exchange);

  LayerResult result = {setting, outcome.end - (layer.lead.empty() ? sim::Duration() : layer.lead[0])};
  RankTimes busy = layer.shared;
  for (const Slice& slice : layer.slices) {
    for (const RankTimes* times : {&slice.route, &slice.pack, &slice.experts, &slice.gather, &slice.sum}) {
      for (std::size_t member = 0; member < times->size(); ++member) busy[member] += (*times)[member];
    }
    for (const ExchangePhase& exchange_phase : slice.consignments)
      result.sms = std::max(result.sms, exchange_phase.haul.sms);
  }
  result.compute = std::ranges::max(busy);
  result.by_copies = layer.by_copies;
  summarise(result, outcome.carried, *this);
  return result;
}

PhaseTime MoeLayer::alone(LayerSetting setting, traces::Phase phase) const {
  setting.exchange.phase_lock = false;
  const LayerPlan layer = plan(setting, 1, 1);
  const cost_models::FlowTime steady = time_flow(platform_.machine(), layer.slices[0].consignments[phase].haul);
  if (setting.exchange.backend != Backend::aggregated) return {steady.alone, steady.limit};
  return {run_plan(layer, groups_, setting.exchange, phase).end, steady.limit};
}

}  // namespace hopcast::planner
