#include "hopcast/traces/lowering/serving.hpp"

#include <fmt/format.h>

#include "hopcast/traces/lowering/end_of_step.hpp"
#include "hopcast/traces/lowering/sublayers.hpp"

namespace hopcast::traces {
namespace {

// Each wave's experts run once their tokens are there, while later waves arrive and earlier ones return.
void run_waves(Sublayers& out, const PartContext& context) {
  const Job& job = context.job;
  const int waves = job.expert_waves;
  const auto start = [&](int stream, Phase phase, int wave) {
    ExpertExchange exchange = {
        context.trace.expert_group(), job.exchange.backend, phase, job.routed_tokens(), {wave, waves}};
    // A back end that sends every token everywhere can only be cut by tokens.
    if (is_broadcast(job.exchange.backend))
      exchange = {exchange.communicator, exchange.backend, phase, exchange.tokens / waves};
    out.out().fork(stream, std::string(kPhaseNames[phase]), exchange);
  };
  for (int wave = 0; wave < waves; ++wave) start(kExpertStream, kDispatch, wave);
  out.shared_forward();
  for (int wave = 0; wave < waves; ++wave) {
    out.out().join(kExpertStream, waves - 1 - wave);
    out.experts_forward(1.0 / waves);
    start(kGradientStream, kCombine, wave);
  }
  out.out().join(kGradientStream);
}

void serve_layer(Sublayers& out, const PartContext& context, bool sparse) {
  const Job& job = context.job;
  out.attention_forward();
  if (!sparse) {
    out.norm(false);
    out.mlp_forward(context.shard.ffn);
    return out.residual(false);
  }
  out.gate_forward();
  if (job.ep > 1 && job.expert_waves > 1) {
    run_waves(out, context);
  } else {
    out.exchange(kDispatch, true);
    out.shared_forward();
    out.out().join(kExpertStream);
    out.experts_forward();
    out.exchange(kCombine, false);
  }
  out.sum();
}

// Both orders are those of github.com/deepseek-ai/profile-data. The exchanges take one stream in turn, and the block
// begins with the last one of the layer before still under way.
void serve_pair(Sublayers& out, const Job& job) {
  const auto await_earlier = [&] { out.out().join(kExpertStream, 1); };
  for (int micro_batch = 0; micro_batch < 2 && job.phase == Workload::prefill; ++micro_batch) {
    await_earlier();
    out.sum();
    out.attention_forward();
    out.gate_forward();
    out.exchange(kDispatch, true);
  }
  for (int micro_batch = 0; micro_batch < 2 && job.phase == Workload::prefill; ++micro_batch) {
    out.shared_forward();
    await_earlier();
    out.experts_forward();
    out.exchange(kCombine, true);
  }
  // In decode the experts are too brief to hide anything, so each half of one's attention hides an exchange of the
  // other.
  for (int micro_batch = 0; micro_batch < 2 && job.phase == Workload::decode; ++micro_batch) {
    out.shared_forward();
    out.attention_inputs();
    out.out().join(kExpertStream);
    out.experts_forward();
    out.exchange(kCombine, true);
    out.attention_outputs();
    out.gate_forward();
    out.out().join(kExpertStream);
    out.sum();
    out.exchange(kDispatch, true);
  }
}

// Only each sequence's last token needs its logits.
void sample_tokens(Sublayers& out, const PartContext& context) {
  const Job& job = context.job;
  const double logits = job.micro_batch * context.shard.vocab;
  out.norm(false);
  out.run(Gemm{1.0 * job.micro_batch, context.shard.vocab, 1.0 * context.model.hidden});
  if (job.tp > 1) out.blocking(context.trace.tensor_group(), CollectiveOp::all_gather, logits * job.tp * kHalf);
  out.elementwise(logits * job.tp, kHalf + 3 * 4, 3);
}

// For one micro-batch, or for a pair.
Block serving_block(const PartContext& context, PartKind kind) {
  const Job& job = context.job;
  Sublayers out(std::string(kPartNames[static_cast<int>(kind)]), context, PassKind::forward, false);
  if (kind == PartKind::sparse_layer && job.pairs_passes()) {
    serve_pair(out, job);
    return out.take_beside_exchanges();
  }
  for (int micro_batch = 0; micro_batch < (job.pairs_passes() ? 2 : 1); ++micro_batch) {
    if (kind == PartKind::embedding) {
      out.elementwise(job.tokens() * context.model.hidden, 2 * kHalf);
      out.sum_over_ranks(context.model.hidden);
    } else if (kind == PartKind::loss) {
      out.out().join(kExpertStream);
      sample_tokens(out, context);
    } else {
      serve_layer(out, context, kind == PartKind::sparse_layer);
    }
  }
  return out.out().take();
}

}  // namespace

int served_micro_batch(const Job& job, int gpus) {
  constexpr int kMostPrefillTokens = 16384;
  const int requests = job.global_batch / std::max(1, job.dp(gpus)) / (job.pairs_passes() ? 2 : 1);
  int size = std::min(requests / job.pp, job.phase == Workload::prefill ? kMostPrefillTokens / job.seq_len : 1 << 16);
  while (size > 1 && requests % size != 0) --size;
  return std::max(1, size);
}

int serving_rounds(const Job& job, int gpus) { return job.micro_batches(gpus) / (job.pairs_passes() ? 2 : 1); }

Trace serving_layer_trace(const Model& model, const Job& job, int gpus) {
  TraceBuilder builder(job, gpus);
  const PartKind layer = model.experts.count > 0 ? PartKind::sparse_layer : PartKind::dense_layer;
  const int block = builder.add(serving_block({model, job, builder}, layer));
  Trace trace = builder.take(model);
  trace.programs = {{.calls = {{block}}}};
  trace.program_of_rank = {0};
  trace.staggered = true;
  return trace;
}

Trace serving_trace(const Model& model, const Job& job, int gpus) {
  TraceBuilder builder(job, gpus);
  const PartContext context = {model, job, builder};
  const std::vector<std::vector<Part>> parts = parts_by_slot(model, job);
  const sim::Bytes boundary(kHalf * job.local_tokens() * model.hidden * model.residual_streams *
                            (job.pairs_passes() ? 2 : 1));
  // A request's next token waits for its last, so only enough rounds keep every stage busy.
  const bool is_staggered = job.pp > 1 && (job.phase == Workload::prefill || serving_rounds(job, gpus) >= job.pp);
  std::map<PartKind, int> blocks;
  std::vector<Program> programs;
  std::vector<int> program_of_rank(gpus);
  for (int stage = 0; stage < job.pp; ++stage) {
    BlockBuilder open("");
    if (stage > 0) open.add("receive activation", Receive{builder.pairs("activation", stage - 1, stage)});
    open.add("start of pass", Synchronize());
    std::vector<Call> round = {{builder.add(open.take())}};
    for (const Part part : parts[stage]) {
      if (!blocks.contains(part.kind)) blocks[part.kind] = builder.add(serving_block(context, part.kind));
      if (round.back().block != blocks[part.kind]) round.push_back({blocks[part.kind], 0});
      ++round.back().times;
    }
    if (stage + 1 < job.pp) {
      BlockBuilder close("");
      close.join(kExpertStream);
      close.fork(kForwardStream, "send activation", Send{builder.pairs("activation", stage, stage + 1), boundary});
      round.push_back({builder.add(close.take())});
    }
    std::vector<Call>& calls = programs.emplace_back(Program{fmt::format("stage {}", stage)}).calls;
    for (int index = 0; index < serving_rounds(job, gpus); ++index)
      calls.insert(calls.end(), round.begin(), round.end());
    if (is_staggered) calls.push_back({builder.add(end_of_step())});
    for (const Rank rank : builder.layout().ranks_of(stage)) program_of_rank[rank] = stage;
  }
  Trace trace = builder.take(model);
  trace.programs = std::move(programs);
  trace.program_of_rank = std::move(program_of_rank);
  trace.graphed = job.phase == Workload::decode;
  trace.staggered = is_staggered;
  return trace;
}

}  // namespace hopcast::traces
