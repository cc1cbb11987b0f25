#include "hopcast/serving/steps/step_traffic.hpp"

#include <algorithm>
#include <numeric>

#include "hopcast/sim/normal.hpp"

namespace hopcast::serving {
namespace {

using traces::Backend;
using traces::Collective;
using traces::CollectiveOp;

std::vector<topology::Rank> ranks_from(topology::Rank first, int count) {
  std::vector<topology::Rank> ranks(count);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

traces::Trace with_backend(const ServedModel& served, Backend backend, int ep) {
  // Where the experts compute in a narrow format, DeepEP sends them their tokens in one.
  const bool is_narrow = traces::is_narrow(served.format(traces::ops::Module::routed_experts).precision);
  const traces::Payload payload = is_narrow && is_deepep(backend) ? traces::Payload::fp8 : traces::Payload::bf16;
  const traces::ExchangeSpec spec = read_exchange(input::Object(), backend, payload);
  return {.framework = served.job().framework.constants,
          .experts = std::make_shared<traces::ExpertTraffic>(served.model(), spec, served.job().routing, ep)};
}

}  // namespace

StepTraffic::StepTraffic(const cost_models::Platform& platform, const ServedModel& served, Engine engine,
                         const Layout& layout, const Settings& settings, topology::Rank first)
    : served_(served),
      layout_(layout),
      gathers_(settings.moe_backend == Backend::all_gather),
      arrival_seconds_(1e-6 * platform.machine().profile().get("serving.arrival_us")),
      speed_(platform.machine().profile().get("serving.collective_share", name_of(engine))) {
  for (const LayerKind& kind : served.kinds()) {
    const bool is_exchanged = kind.has_experts() && settings.moe_backend;
    const bool reduces_mlp = kind.type.feed_forward != traces::FeedForward::none && !is_exchanged;
    reduction_count_ += kind.count * ((kind.type.mixer != traces::Mixer::none ? 1 : 0) + (reduces_mlp ? 1 : 0));
    if (is_exchanged) expert_layers_ += kind.count;
  }
  for (int stage = 0; stage < layout.pp; ++stage) {
    const topology::Rank start = first + stage * layout.stage_gpus();
    for (int rank = 0; layout.tp > 1 && rank < layout.attention_dp; ++rank)
      tensor_groups_.emplace_back(platform, ranks_from(start + rank * layout.tp, layout.tp), engine);
    if (expert_layers_ > 0) stage_groups_.emplace_back(platform, ranks_from(start, layout.stage_gpus()));
    if (stage > 0) boundaries_.emplace_back(platform, std::vector{start - layout.stage_gpus(), start});
  }

  if (const std::optional<Backend> backend = settings.exchange()) {
    backends_.push_back(with_backend(served, *backend, layout.ep));
    // The engines turn to DeepEP's low-latency kernels for small steps.
    if (backend == Backend::deepep) backends_.push_back(with_backend(served, Backend::deepep_low_latency, layout.ep));
    exchanges(1);
  } else {
    backends_.emplace_back();
  }
}

sim::Bytes StepTraffic::activations(double tokens) const {
  return sim::Bytes(tokens * served_.model().hidden * operand_bytes(traces::Precision::bf16));
}

double StepTraffic::seconds_of(const std::vector<Call>& calls) const {
  double sum = 0;
  for (const Call& call : calls) {
    double slowest = 0;
    for (planner::PricedGroup& group : *call.groups) {
      const double last_arrival = arrival_seconds_ * sim::expected_maximum(group.members().size());
      slowest =
          std::max(slowest, last_arrival + group.price(call.exchange, *call.trace).timing.alone.seconds() / speed_);
    }
    sum += call.times * slowest;
  }
  return sum;
}

std::vector<StepTraffic::Call> StepTraffic::reduction_calls(double tokens) {
  return {{&tensor_groups_, Collective{0, CollectiveOp::all_reduce, activations(tokens)}, backends_.data(),
           reduction_count_}};
}

std::vector<StepTraffic::Call> StepTraffic::exchange_calls(double tokens, const traces::Trace& trace) {
  std::vector<Call> calls;
  if (expert_layers_ == 0) return calls;
  for (const traces::Phase phase : {traces::kDispatch, traces::kCombine}) {
    Call& call = calls.emplace_back(Call{&stage_groups_, {}, &trace, expert_layers_});
    if (gathers_) {
      const CollectiveOp op = phase == traces::kDispatch ? CollectiveOp::all_gather : CollectiveOp::reduce_scatter;
      call.exchange = Collective{0, op, activations(tokens * layout_.attention_dp)};
    } else {
      call.exchange = traces::ExpertExchange{0, trace.experts->exchange().backend, phase, tokens / layout_.tp};
    }
  }
  return calls;
}

const traces::Trace& StepTraffic::quickest_backend(double tokens) {
  return *std::ranges::min_element(backends_, {},
                                   [&](const traces::Trace& each) { return seconds_of(exchange_calls(tokens, each)); });
}

double StepTraffic::reductions(double tokens) { return seconds_of(reduction_calls(tokens)); }

double StepTraffic::exchanges(double tokens) { return seconds_of(exchange_calls(tokens, quickest_backend(tokens))); }

// Each tensor-parallel rank sends its slice of the hidden states and of the residual stream.
double StepTraffic::handovers(double tokens) {
  const traces::Send send = {0, activations(tokens) * 2 / layout_.tp};
  double sum = 0;
  for (planner::PricedGroup& boundary : boundaries_) sum += boundary.price(send, backends_[0]).timing.alone.seconds();
  return sum;
}

double StepTraffic::logits(double sequences) {
  const sim::Bytes size(sequences * served_.model().vocab * operand_bytes(traces::Precision::bf16));
  return seconds_of({{&tensor_groups_, Collective{0, CollectiveOp::all_gather, size}, backends_.data(), 1}});
}

std::vector<sim::Use> StepTraffic::bytes_per_token() {
  constexpr double kTokens = 256;
  std::vector<Call> calls = exchange_calls(kTokens, quickest_backend(kTokens));
  calls.push_back(reduction_calls(kTokens)[0]);
  std::vector<sim::Use> uses;
  for (const Call& call : calls) {
    for (planner::PricedGroup& group : *call.groups) {
      const planner::Price& price = group.price(call.exchange, *call.trace);
      const double bytes = call.times / layout_.pp * price.timing.volume.count() / kTokens;
      for (const sim::Use& load : price.wiring->loads) uses.push_back({load.resource, load.per_unit * bytes});
    }
  }
  return sim::merged(std::move(uses));
}

double StepTraffic::collective_count() const { return (layout_.tp > 1 ? reduction_count_ : 0) + 2 * expert_layers_; }

}  // namespace hopcast::serving
