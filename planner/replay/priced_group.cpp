#include "hopcast/planner/replay/priced_group.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/algorithms.hpp"
#include "hopcast/cost_models/collectives/uniform_pat.hpp"
#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/cost_models/experts/exchange_request.hpp"
#include "hopcast/cost_models/experts/stepwise_exchange.hpp"
#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/cost_models/links/host_work.hpp"
#include "hopcast/planner/replay/busiest_alike.hpp"

namespace hopcast::planner {

using cost_models::Algorithm;
using traces::CollectiveOp;

namespace {

const traces::ExpertTraffic& traffic_of(const traces::ExpertExchange& exchange, const traces::Trace& trace) {
  return exchange.traffic != nullptr ? *exchange.traffic : *trace.experts;
}

// An exchange of a step, as one flow that starts when its stream reaches it.
struct StepExchange {
  cost_models::ExchangeRequest request;
  cost_models::AggregateFlow flow;
};

StepExchange step_exchange(const cost_models::ExpertGroup& group, const traces::ExpertExchange& exchange,
                           const traces::Trace& trace) {
  const traces::ExpertTraffic& traffic = traffic_of(exchange, trace);
  sim::Duration packing;
  if (exchange.packing.kernels > 0) {
    const topology::Gpu& gpu = group.platform().cluster().gpu(group.rank(0));
    packing = cost_models::KernelModel(gpu, group.machine().profile(), trace.framework).time(exchange.packing);
  }
  const traces::Wave wave = exchange.wave;
  StepExchange result = {
      request_of(group, exchange, traffic, packing, fuses_with_experts(exchange.backend, wave.count))};
  cost_models::AggregateFlow& flow = result.flow = flow_of(group, exchange, traffic, result.request);
  // A wave flows while the one before it is still landing, so a run of waves waits for only one to land.
  const int awaited_wave = exchange.phase == traces::kDispatch ? 0 : wave.count - 1;
  if (wave.index != awaited_wave) flow.delay = {};
  if (!exchange.starts_with_packing) return result;
  // Nothing leaves until the first buffer is flushed, and the last cannot leave before the packing ends.
  const sim::Duration first_flush = packing * flow.start_share;
  flow.setup += first_flush;
  if (const double rest = (packing - first_flush).seconds(); rest > flow.least_seconds) {
    flow.least_seconds = rest;
    flow.held_by = "packing tokens";
  }
  return result;
}

}  // namespace

std::optional<CommunicatorUse> use_of(const traces::Op& op) {
  return std::visit(
      []<class Action>(const Action& action) -> std::optional<CommunicatorUse> {
        if constexpr (std::is_constructible_v<Exchange, Action>) {
          Action anywhere = action;
          anywhere.communicator = 0;
          return CommunicatorUse{action.communicator, anywhere};
        }
        return std::nullopt;
      },
      op.action);
}

Price PricedGroup::over_nccl(CollectiveOp op, sim::Bytes size, traces::Pattern pattern, bool one_way) {
  if (!tuner_) {
    comm_ = lay_out_communicator(platform_, members_);
    tuner_ = platform_.library().tuner(platform_, comm_);
  }
  std::optional<Algorithm> wanted;
  if (pattern != traces::Pattern::automatic)
    wanted = pattern == traces::Pattern::ring ? Algorithm::ring : Algorithm::tree;
  std::optional<cost_models::Choice> by_engine;
  if (engine_ && op == CollectiveOp::all_reduce) by_engine = engine_all_reduce(platform_, comm_, *engine_, size);
  const cost_models::Choice choice = by_engine ? *by_engine : tuner_->choose(op, size, wanted);
  // A ring is wired alike for gathering and for scattering.
  const CollectiveOp wired =
      choice.algorithm == Algorithm::ring && cost_models::is_sharded(op) ? CollectiveOp::all_gather : op;
  const cost_models::AlgorithmGraph*& graph = graph_of_[{choice.algorithm, wired, one_way}];
  if (graph == nullptr) {
    const bool is_uniform =
        choice.algorithm == Algorithm::pat && !needs_connections_ && has_uniform_pat(platform_, comm_);
    cost_models::AlgorithmGraph& made =
        graphs_.emplace_back(is_uniform ? uniform_pat(platform_, comm_)
                             : one_way  ? wire_send(platform_, members_[0], members_[1])
                                        : wire(platform_, comm_, wired, choice.algorithm));
    // They are nearly all of its memory, and a steady flow needs only the loads and the stages.
    constexpr std::size_t kFewConnections = 1024;
    if (!needs_connections_ && made.connections.size() > kFewConnections)
      made.connections = std::vector<cost_models::Connection>();
    graph = &made;
  }
  const cost_models::Timing timing = time_collective(platform_, comm_, *graph, op, choice, size);
  return {graph,
          timing,
          one_way ? "send" : name_of(op),
          name_of(choice.algorithm),
          size,
          size * (one_way ? 0.5 : cost_models::bus_factor(op, comm_.size)),
          limit_of(platform_, *graph, timing),
          one_way,
          waits_of(platform_, comm_, op, choice.algorithm)};
}

// Its volume is what it puts on its busiest link, so that it competes as a collective of as many channels would.
Price PricedGroup::of_flow(const cost_models::AggregateFlow& flow, bool loads_links_alike) {
  const cost_models::FlowTime time = time_flow(platform_.machine(), flow);
  cost_models::AlgorithmGraph& graph = graphs_.emplace_back(cost_models::AlgorithmGraph{.loads = demand_of(flow).uses});
  double volume = 1;
  double longest = 0;
  for (const sim::Use& load : graph.loads) {
    // A GPU's own resources need not count in bytes.
    if (load.resource >= platform_.cluster().wire_count()) continue;
    const double seconds = load.per_unit / platform_.machine().capacity(load.resource);
    if (seconds > longest * (1 + 1e-9)) std::tie(longest, volume) = std::pair(seconds, load.per_unit);
  }
  std::map<std::string_view, sim::Bytes> never_sent;
  if (loads_links_alike) never_sent = raise_to_busiest_alike(graph.loads, platform_.machine());
  for (sim::Use& load : graph.loads) load.per_unit /= volume;
  return {.wiring = &graph,
          .timing = {.choice = {Algorithm::direct, cost_models::Protocol::simple, flow.sms},
                     .volume = sim::Bytes(volume),
                     .latency = flow.handshake + flow.setup + flow.delay,
                     .cap = volume / std::max(flow.least_seconds, 1e-12),
                     .alone = flow.handshake + time.alone},
          .limit = time.limit,
          .never_sent = std::move(never_sent)};
}

Price PricedGroup::of_experts(const traces::ExpertExchange& exchange, const traces::Trace& trace) {
  if (!experts_) experts_.emplace(platform_, members_);
  const traces::ExchangeSpec& spec = traffic_of(exchange, trace).exchange();
  if (const std::string_view cause = obstacle(*experts_, spec); !cause.empty()) {
    throw Unrunnable("moe_backend",
                     fmt::format("'{}' cannot run on these {} ranks: {}; all-to-all and all-gather run anywhere",
                                 name_of(spec.backend), members_.size(), cause));
  }
  const auto [request, flow] = step_exchange(*experts_, exchange, trace);
  Price price = of_flow(flow, trace.loads_links_alike);
  price.op = traces::kPhaseNames[exchange.phase];
  price.way = name_of(spec.backend);
  price.size = request.token * exchange.tokens * std::reduce(request.to_rank.begin(), request.to_rank.end());
  price.sent = price.size * (1 - 1.0 / members_.size());
  const cost_models::CommunicatorLayout& comm = experts_->comm();
  if (spec.backend == traces::Backend::all_to_all) {
    price.waits = waits_of(platform_, comm, CollectiveOp::all_to_all, Algorithm::direct);
  } else {
    price.waits = waits_by_node(platform_, comm);
  }
  return price;
}

const Price& PricedGroup::price(const Exchange& exchange, const traces::Trace& trace) {
  const auto* tokens = std::get_if<traces::ExpertExchange>(&exchange);
  const traces::ExpertTraffic* traffic = tokens == nullptr ? nullptr : &traffic_of(*tokens, trace);
  const decltype(prices_)::key_type key = {exchange, traffic != nullptr ? traffic->exchange() : traces::ExchangeSpec(),
                                           traffic != nullptr ? &traffic->routing() : nullptr,
                                           traffic != nullptr && trace.loads_links_alike};
  const std::scoped_lock lock(mutex_);
  if (const auto known = prices_.find(key); known != prices_.end()) return known->second;
  Price price;
  if (const auto* collective = std::get_if<traces::Collective>(&exchange)) {
    price = over_nccl(collective->op, collective->bytes, collective->pattern, false);
  } else if (const auto* send = std::get_if<traces::Send>(&exchange)) {
    price = over_nccl(CollectiveOp::send_recv, send->bytes, traces::Pattern::automatic, true);
  } else if (const auto* transfer = std::get_if<traces::HostTransfer>(&exchange)) {
    price = of_flow(host_flow(platform_.machine(), members_, *transfer, trace.input));
    price.op = name_of(transfer->work);
    price.size = transfer->bytes;
    price.sent = transfer->work == traces::HostWork::update ? sim::Bytes() : transfer->bytes;
  } else {
    price = of_experts(*tokens, trace);
  }
  if (trace.has_job_delays) {
    price.job_delay = delay_in_job(platform_.machine().profile(), price.waits);
    price.timing.latency += price.job_delay;
    price.timing.alone += price.job_delay;
  }
  return prices_[key] = std::move(price);
}

std::shared_ptr<const cost_models::StepwiseExchange> PricedGroup::stepwise(const traces::ExpertExchange& exchange,
                                                                           const traces::Trace& trace,
                                                                           sim::Engine& engine,
                                                                           cost_models::ResourceMap& resources) const {
  const traces::ExpertTraffic& traffic = traffic_of(exchange, trace);
  const cost_models::ExpertGroup& group = experts_.value();
  const auto [request, flow] = step_exchange(group, exchange, trace);
  return std::make_shared<cost_models::StepwiseExchange>(chunks_of(group, traffic.exchange(), request, flow), flow,
                                                         group.size(), engine, resources);
}

traces::Collective PricedGroup::as_collective(const traces::ExpertExchange& exchange,
                                              const traces::Trace& trace) const {
  const sim::Bytes shard = traffic_of(exchange, trace).token(exchange.phase) * exchange.tokens;
  return {0, exchange.phase == traces::kDispatch ? CollectiveOp::all_gather : CollectiveOp::reduce_scatter,
          shard * static_cast<double>(members_.size())};
}

double sm_share(const topology::Gpu& gpu, const cost_models::Choice& choice) {
  return std::min(0.9, static_cast<double>(choice.channels) / gpu.sms);
}

}  // namespace hopcast::planner
