#include "hopcast/planner/moe/layer.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/moe/summary.hpp"
#include "hopcast/traces/experts/kernels.hpp"

namespace hopcast::planner {
namespace {

using cost_models::ExpertGroup;
using traces::Backend;
using traces::kCombine;
using traces::kDispatch;

// Each event solves again the rates of about every copy under way, so the cost is their product with the copies.
constexpr double kAffordableCopyCost = 3e5;
constexpr double kMostCopyCost = 2e9;

// Every group runs the layer at once. Those that could slow the first share its last node, or a leaf that can fill.
std::deque<ExpertGroup> groups_on(const cost_models::Nccl& nccl, int ep) {
  constexpr int kMostRanks = 1024;
  const topology::Cluster& cluster = nccl.cluster();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  std::deque<ExpertGroup> groups;
  for (topology::Rank first = 0; first + ep <= std::min(kMostRanks, cluster.gpu_count()); first += ep) {
    const bool shares_leaf = first > 0 && groups[0].comm().is_networked() &&
                             (fabric.oversubscription > 1 || fabric.routing == topology::Routing::ecmp);
    const int span = shares_leaf ? fabric.nodes_per_leaf : 1;
    if (cluster.place(first).node / span > cluster.place(ep - 1).node / span) break;
    std::vector<topology::Rank> ranks(ep);
    std::iota(ranks.begin(), ranks.end(), first);
    groups.emplace_back(nccl, std::move(ranks));
    if (groups.back().nodes() != groups.front().nodes()) groups.pop_back();
  }
  return groups;
}

bool is_fused(const LayerSetting& setting) {
  return setting.overlap == Overlap::waves && setting.exchange.backend == Backend::deepep;
}

// Gives each rank of a group the time of some kernels.
class RankTimer {
 public:
  RankTimer(const ExpertGroup& group, const traces::Model& model, const LayerSetting& setting)
      : kernels{model, setting.exchange, traces::Precision::fp8, is_fused(setting)} {
    const topology::Gpu* last = nullptr;
    for (int member = 0; member < group.size(); ++member) {
      const topology::Gpu& gpu = group.nccl().cluster().gpu(group.rank(member));
      models_.push_back(last != nullptr && *last == gpu ? models_.back()
                                                        : cost_models::KernelModel(gpu, group.machine().profile()));
      last = &gpu;
      if (gpu.fp8_flops == 0 || model.experts.weights == traces::WeightFormat::bf16)
        kernels.precision = traces::Precision::bf16;
    }
  }

  sim::Duration on(int member, const traces::Kernels& list) const {
    sim::Duration time;
    for (const traces::Kernel& kernel : list) time += models_[member].time(kernel);
    return time;
  }

  RankTimes on_each(const traces::Kernels& list) const {
    RankTimes times;
    for (std::size_t member = 0; member < models_.size(); ++member) times.push_back(on(member, list));
    return times;
  }

  traces::LayerKernels kernels;

 private:
  std::vector<cost_models::KernelModel> models_;
};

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

MoeLayer::MoeLayer(const cost_models::Nccl& nccl, LayerSetup setup)
    : nccl_(nccl),
      setup_(std::move(setup)),
      groups_(groups_on(nccl, setup_.ep)),
      routing_(place_experts(setup_.routing, setup_.model.experts, setup_.ep, setup_.tokens), setup_.model.experts,
               groups_[0].nodes()) {}

const traces::Fanout& MoeLayer::fanout(traces::Wave wave) const {
  const std::scoped_lock lock(mutex_);
  const auto [known, is_new] = fanouts_.try_emplace({wave.index, wave.count});
  if (is_new) known->second = routing_.fanout(wave);
  return known->second;
}

Slice MoeLayer::slice(const LayerSetting& setting, int batches, traces::Wave wave) const {
  const traces::ExchangeSpec& exchange = setting.exchange;
  const RankTimer timer(groups_[0], setup_.model, setting);
  const traces::LayerKernels& kernels = timer.kernels;
  const double tokens = setup_.tokens / batches;
  const std::vector<double> copies = copies_of(exchange.backend, fanout(wave), kernels.fused);
  // A token is sent once for each wave that it has an expert in.
  double sent = 0;
  for (int index = 0; index < wave.count && (wave.index == 0 || wave.index + 1 == wave.count); ++index) {
    for (const double each : copies_of(exchange.backend, fanout({index, wave.count}), kernels.fused))
      sent += each * tokens;
  }

  Slice slice;
  if (wave.index == 0) slice = {timer.on_each(kernels.route(tokens)), timer.on_each(kernels.pack(tokens, sent))};
  if (wave.index + 1 == wave.count) slice.sum = timer.on_each(kernels.sum(tokens, sent));
  for (int member = 0; member < setup_.ep; ++member) {
    const std::vector<traces::Slot>& slots = placement().ranks[member];
    const traces::ExpertWork work = work_of(slots, wave, tokens * setup_.ep);
    // A fused kernel's tiles run on from one wave into the next.
    const traces::ExpertWork launched = kernels.fused ? work_of(slots, {}, tokens * setup_.ep) : work;
    const double received = copies[member] * tokens * setup_.ep;
    slice.experts.push_back(timer.on(member, kernels.unpack(received, work)) +
                            timer.on(member, kernels.experts(launched)) *
                                (work.rows > 0 ? work.rows / launched.rows : 0));
    slice.gather.push_back(timer.on(member, kernels.gather(received, work)));
  }

  for (const traces::Phase phase : {kDispatch, kCombine}) {
    const sim::Duration packing =
        phase == kCombine ? std::ranges::max(slice.gather)
                          : timer.on(0, kernels.pack(tokens, sent > 0 ? sent : tokens * setup_.model.experts.top_k));
    ExchangePhase& exchange_phase = slice.consignments[phase];
    exchange_phase.shipment = {phase,
                               tokens,
                               token_bytes(exchange, phase, setup_.model.hidden, setup_.model.experts.top_k),
                               copies,
                               fanout(wave).to_node,
                               packing,
                               kernels.fused};
    exchange_phase.opens_batch = wave.index == 0;
    exchange_phase.haul = exchange_flow(groups_[0], exchange, exchange_phase.shipment);
    for (std::size_t other = 1; other < groups_.size(); ++other)
      exchange_phase.haul.join(exchange_flow(groups_[other], exchange, exchange_phase.shipment));
    // A padded exchange has the same counts every time.
    if (setup_.routing.pad_to_capacity && exchange.backend == Backend::all_to_all) exchange_phase.haul.handshake = {};
  }
  return slice;
}

LayerPlan MoeLayer::plan(const LayerSetting& setting, int batches, int waves) const {
  check_backend(groups_[0], setting.exchange);
  const RankTimer timer(groups_[0], setup_.model, setting);
  LayerPlan plan = {.shared = timer.on_each(timer.kernels.shared_experts(setup_.tokens)),
                    .hides_shared = setting.overlap != Overlap::none};
  if (setting.overlap == Overlap::early)
    plan.lead = setup_.lead ? RankTimes{*setup_.lead} : timer.on_each(timer.kernels.attention_output(setup_.tokens));
  for (int wave = 0; wave < waves; ++wave)
    plan.slices.insert(plan.slices.end(), batches, slice(setting, batches, {wave, waves}));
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
  // A back end that sends every token to every rank has nothing to gain from splitting the experts.
  const int parts = setting.overlap == Overlap::waves ? setting.waves : setting.overlap == Overlap::two_batch ? 2 : 1;
  const bool by_experts = setting.overlap == Overlap::waves && !is_broadcast(setting.exchange.backend);
  const LayerPlan layer = plan(setting, by_experts ? 1 : parts, by_experts ? parts : 1);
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
  const cost_models::FlowTime steady = time_flow(nccl_.machine(), layer.slices[0].consignments[phase].haul);
  if (setting.exchange.backend != Backend::aggregated) return {steady.alone, steady.limit};
  return {run_plan(layer, groups_, setting.exchange, phase).end, steady.limit};
}

}  // namespace hopcast::planner
