#include "hopcast/traces/lowering/sublayers.hpp"

#include <algorithm>

namespace hopcast::traces {

bool recomputes_lightly(const Model& model, const Job& job) {
  return job.recompute == Recompute::selective && job.attention != AttentionKernel::unfused &&
         (model.experts.count > 0 || model.latents.kv_rank > 0);
}

Sublayers::Sublayers(std::string name, const PartContext& context, PassKind kind, bool frozen)
    : LinearWriter(std::move(name), context.job, context.trace, kind, frozen),
      model_(context.model),
      job_(context.job),
      trace_(context.trace),
      shard_(context.shard),
      load_(context.load) {}

void Sublayers::norm(bool backward) {
  if (backward && recomputes_lightly(model_, job_)) norm(false);
  const double elements = job_.local_tokens() * model_.hidden;
  // Unfused, it is a cast to fp32, a square, a mean, two products and a cast back.
  if (!job_.fused_norm) return elementwise(elements, backward ? 72 : 36, backward ? 12 : 7);
  elementwise(elements, (backward ? 3 : 2) * kHalf, backward ? 2 : 1);
}

// Backward, the two branches' gradients are added. Dropout adds a mask, and a kernel of its own backward.
// Hyper-connections read all their streams to mix an input, and again to write them.
void Sublayers::residual(bool backward) {
  const bool dropout = job_.framework.dropout;
  const double extra = !dropout ? 0 : backward ? 2 * kHalf + 1 : 1;
  const double streams = model_.residual_streams;
  const double passes = streams > 1 ? (3 * streams + 2) * (backward ? 2 : 1) : 3;
  elementwise(job_.local_tokens() * model_.hidden, passes * kHalf + extra,
              (dropout && backward) || streams > 1 ? 2 : 1);
}

void Sublayers::activation(double elements, bool backward) {
  if (!model_.gated_mlp) return elementwise(elements, (backward ? 3 : 2) * kHalf);
  if (job_.framework.fused_elementwise) return elementwise(elements, (backward ? 5 : 3) * kHalf);
  elementwise(elements, (backward ? 13 : 5) * kHalf, backward ? 4 : 2);
}

void Sublayers::mlp_forward(double width) {
  column_forward(linear(model_.hidden, width * model_.gates()));
  activation(job_.tokens() * width, false);
  row_forward(linear(width, model_.hidden));
}

void Sublayers::mlp_backward(double width) {
  row_backward(linear(width, model_.hidden));
  activation(job_.tokens() * width, true);
  column_backward(linear(model_.hidden, width * model_.gates()));
}

// Rotary embeddings and norms on queries and keys.
void Sublayers::positions(bool backward) {
  const double elements = job_.tokens() * (shard_.heads + shard_.kv_heads) * model_.head_dim;
  if (model_.qk_norm) elementwise(elements, (backward ? 3 : 2) * kHalf, 2);
  const bool fused = job_.framework.fused_elementwise;
  if (model_.learned_positions == 0) elementwise(elements, (fused ? 2 : 6) * kHalf, fused ? 2 : 6);
  // The three gradients are packed for their GEMM.
  if (backward) elementwise(job_.tokens() * shard_.qkv, 2 * kHalf);
}

// `split` ranks share the heads.
void Sublayers::core_kernels(double batch, double seq_len, double split, bool backward) {
  const double heads = shard_.heads / split;
  const double dim = (model_.head_dim + shard_.v_dim) / 2;
  if (job_.attention != AttentionKernel::unfused) {
    // Queries that meet a limited number of keys cost as much as shorter sequences.
    const double share = 2 * keys_per_query(model_, job_.seq_len) / job_.seq_len;
    // Checks, layout changes and the autograd node cost the host about as much as four plain calls.
    return run(FusedAttention{batch / share, seq_len * share, heads, std::max(1.0, shard_.kv_heads / split), dim,
                              job_.attention, backward},
               4);
  }
  run(Gemm{seq_len, seq_len, dim, Precision::bf16, batch * heads});
  for (int i = 0; i < (backward ? 3 : 1); ++i) run(Gemm{seq_len, dim, seq_len, Precision::bf16, batch * heads});
  // The causal softmax reads only the lower triangle of the scores.
  const double scores = batch * heads * seq_len * seq_len;
  elementwise(scores, (backward ? 2 : 1.5) * kHalf);
  if (job_.framework.dropout) elementwise(scores, 2 * kHalf + 1);
  elementwise(job_.tokens() * shard_.context, 2 * kHalf);
}

// The query heads that share a key-value head are the rows of a product with its whole cache, which is read once.
// Latent attention works on the latents themselves (arXiv:2405.04434, section 2.1.2), so all its heads share them.
void Sublayers::attend_to_cache() {
  const Latents& latents = model_.latents;
  const double keys = latents.span > 0 ? std::min(latents.span, job_.seq_len) : job_.seq_len;
  const double caches = latents.kv_rank > 0 ? 1 : shard_.kv_heads;
  const double depth = latents.kv_rank > 0 ? 2.0 * latents.kv_rank + latents.rope_dim : model_.head_dim + shard_.v_dim;
  run(Gemm{shard_.heads / caches, keys, depth, Precision::bf16, job_.micro_batch * caches, 0,
           kv_bytes(model_, job_).count() / caches / depth});
  // Keys are split over the SMs, and the parts merged.
  elementwise(job_.tokens() * shard_.heads * (latents.kv_rank > 0 ? latents.kv_rank : shard_.v_dim), 2 * 4 + kHalf);
}

void Sublayers::core(bool backward) {
  if (is_muted()) return;
  if (job_.serves()) elementwise(job_.tokens(), 2 * kv_bytes(model_, job_).count());
  if (job_.phase == Workload::decode) return attend_to_cache();
  if (job_.cp == 1) return core_kernels(job_.micro_batch, job_.seq_len, 1, backward);
  const double tokens = job_.tokens();
  if (job_.cp_mode == ContextMode::all_to_all) {
    // Ulysses (arXiv:2309.14509) trades the split by tokens for one by heads, with a reordering copy on each side.
    const auto trade = [&](double width) {
      elementwise(tokens * width, 4 * kHalf, 2);
      blocking(trace_.context_group(), CollectiveOp::all_to_all, tokens * width * kHalf);
    };
    trade(backward ? shard_.context : shard_.qkv);
    core_kernels(job_.micro_batch, job_.seq_len, job_.cp, backward);
    return trade(backward ? shard_.qkv : shard_.context);
  }
  // Keys and values go round the ring, with their gradients in the backward pass. Each rank holds an early and a late
  // run of tokens, so every step has the same work.
  const sim::Bytes block(tokens * (shard_.qkv - shard_.heads * model_.head_dim) * kHalf * (backward ? 2 : 1));
  for (int step = 0; step < job_.cp; ++step) {
    const bool sends = backward || step + 1 < job_.cp;
    if (sends)
      out().fork(kTensorStream, "keys and values", Collective{trace_.context_group(), CollectiveOp::send_recv, block});
    core_kernels(job_.micro_batch, 1.0 * job_.seq_len / job_.cp, 1, backward);
    // The step's partial results are merged.
    elementwise(tokens * (backward ? shard_.qkv : shard_.context), 3 * kHalf, 3);
    if (sends) out().join(kTensorStream);
  }
}

void Sublayers::to_heads_forward() {
  for (const Projection& projection : shard_.to_heads) column_forward(linear(projection.in, projection.out));
  positions(false);
}

void Sublayers::attention_forward() {
  attention_inputs();
  attention_outputs();
}

void Sublayers::attention_inputs() {
  norm(false);
  if (shard_.latent > 0) {
    plain_forward(to_latent());
    elementwise(job_.local_tokens() * shard_.latent, 2 * kHalf, 2);
  }
  to_heads_forward();
}

void Sublayers::attention_outputs() {
  core(false);
  if (shard_.from_heads.size() > 1) plain_forward(linear(shard_.from_heads[0].in, shard_.from_heads[0].out));
  row_forward(linear(shard_.from_heads.back().in, model_.hidden));
  residual(false);
}

void Sublayers::attention_backward() {
  residual(true);
  row_backward(linear(shard_.from_heads.back().in, model_.hidden));
  if (shard_.from_heads.size() > 1) plain_backward(linear(shard_.from_heads[0].in, shard_.from_heads[0].out));
  if (!recomputes_lightly(model_, job_) && job_.recompute == Recompute::selective) core(false);
  if (recomputes_lightly(model_, job_) && model_.latents.kv_rank > 0) to_heads_forward();
  core(true);
  positions(true);
  for (const Projection& projection : shard_.to_heads) column_backward(linear(projection.in, projection.out));
  if (shard_.latent > 0) {
    elementwise(job_.local_tokens() * shard_.latent, 3 * kHalf, 4);
    plain_backward(to_latent());
  }
  norm(true);
}

// A share of less than one expert is a part of its tokens.
Linear Sublayers::expert_linear(double in, double out, double share) const {
  const double experts = share < 1 ? std::max(1.0, load_.active * share) : load_.active;
  return {load_.rows * share / experts,
          in,
          out,
          job_.precision,
          experts,
          true,
          job_.serves() ? served_bytes(model_, job_, kRouted) : 0};
}

// The sender sorts its tokens by rank, unless the back end reads them in place, and the receiver by expert.
void Sublayers::permute(bool at_sender, double share) {
  const Backend backend = job_.exchange.backend;
  const bool sorts_here = at_sender ? job_.ep > 1 && (backend == Backend::all_to_all || backend == Backend::aggregated)
                                    : load_.held > 1 && backend != Backend::deepep_low_latency;
  if (sorts_here)
    elementwise((at_sender ? job_.routed_tokens() * model_.experts.top_k : load_.rows * share) * model_.hidden,
                2 * kHalf, 2);
}

void Sublayers::over_expert_tp(CollectiveOp op, double share) {
  if (job_.expert_tp > 1) blocking(trace_.expert_tensor_group(), op, load_.rows * share * model_.hidden * kHalf);
}

void Sublayers::fetch_cold_experts() {
  const FineTuning& tuning = job_.options.tuning;
  const double bytes = load_.cold_fetched * model_.expert_parameters() / job_.expert_tp *
                       (tuning.lora_rank > 0 ? weight_bytes(tuning.base_weights) : kHalf);
  if (bytes > 0 && !is_muted())
    out().add("cold experts",
              HostTransfer{trace_.data_group(kCommon, 1, 1, Axis::offload), HostWork::download, sim::Bytes(bytes)});
}

void Sublayers::exchange(Phase phase, bool beside_compute) {
  if (job_.ep == 1 || is_muted()) return;
  const ExpertExchange action = {trace_.expert_group(), job_.exchange.backend, phase, job_.routed_tokens()};
  if (beside_compute) return out().fork(kExpertStream, std::string(kPhaseNames[phase]), action);
  out().add(std::string(kPhaseNames[phase]), action);
}

// DeepEP's kernel cannot start on SMs that a persistent GEMM holds, so they are set aside for as long as it may run.
Block Sublayers::take_beside_exchanges() {
  Block block = out().take();
  const ExchangeSpec& exchange = job_.exchange;
  for (Op& op : block.ops) {
    auto* compute = std::get_if<Compute>(&op.action);
    if (compute != nullptr && exchange.backend == Backend::deepep)
      compute->spare_sms = exchange.sms > 0 ? exchange.sms : kUsualDeepEpSms;
  }
  return block;
}

void Sublayers::score_experts() {
  norm(false);
  plain_forward(router());
  elementwise(job_.routed_tokens() * model_.experts.count, 32, 4);
}

// Unless they are padded or left on the GPU, the host needs the counts to size its buffers.
void Sublayers::await_counts() {
  if (!job_.routing->pad_to_capacity && !job_.pairs_passes() && job_.exchange.backend != Backend::deepep_low_latency &&
      job_.phase != Workload::decode)
    out().add("token counts", Synchronize());
}

void Sublayers::route_forward() {
  score_experts();
  out().route();
  await_counts();
  shared_forward();
  permute(true);
}

void Sublayers::gate_forward() {
  score_experts();
  if (job_.ep > 1) await_counts();
  permute(true);
}

void Sublayers::shared_forward() {
  if (shard_.shared_ffn > 0) mlp_forward(shard_.shared_ffn);
}

void Sublayers::experts_forward(double share) {
  const double width = 1.0 * model_.experts.ffn_hidden / job_.expert_tp;
  over_expert_tp(CollectiveOp::all_gather, share);
  permute(false, share);
  fetch_cold_experts();
  plain_forward(expert_linear(model_.hidden, width * model_.gates(), share));
  activation(load_.rows * share * width, false);
  plain_forward(expert_linear(width, model_.hidden, share));
  permute(false, share);
  over_expert_tp(CollectiveOp::reduce_scatter, share);
}

// Without sequence parallelism each tensor rank routes a slice of the tokens, and they are gathered again.
void Sublayers::sum() {
  permute(true);
  if (job_.tp > 1 && !job_.splits_sequence())
    blocking(trace_.tensor_group(), CollectiveOp::all_gather, job_.tokens() * model_.hidden * kHalf);
  residual(false);
}

void Sublayers::experts_backward() {
  const double width = 1.0 * model_.experts.ffn_hidden / job_.expert_tp;
  over_expert_tp(CollectiveOp::all_gather);
  permute(false);
  fetch_cold_experts();
  if (recomputes_lightly(model_, job_)) activation(load_.rows * width, false);
  plain_backward(expert_linear(width, model_.hidden));
  activation(load_.rows * width, true);
  plain_backward(expert_linear(model_.hidden, width * model_.gates()));
  permute(false);
  over_expert_tp(CollectiveOp::reduce_scatter);
}

void Sublayers::route_backward() {
  permute(true);
  if (shard_.shared_ffn > 0) mlp_backward(shard_.shared_ffn);
  elementwise(job_.routed_tokens() * model_.experts.count, 32, 4);
  if (!is_muted()) out().route();
  plain_backward(router());
  norm(true);
}

}  // namespace hopcast::traces
