#include "hopcast/traces/lowering/layers.hpp"

namespace hopcast::traces {
namespace {

void embedding_pass(Sublayers& out, const PartContext& context) {
  const Job& job = context.job;
  const double hidden = context.model.hidden;
  if (out.pass() == PassKind::forward) {
    out.elementwise(job.tokens() * hidden, 2 * kHalf, job.tp > 1 ? 4 : 1);
    return out.sum_over_ranks(hidden);
  }
  // The gradient of the table is dense, however few rows a micro-batch touches.
  out.gather_sequence(hidden);
  out.elementwise(context.shard.embedding + 2 * job.tokens() * hidden, kHalf, 3);
  out.accumulate(context.shard.embedding);
}

void loss_pass(Sublayers& out, const PartContext& context, bool predicts_further) {
  const Job& job = context.job;
  const double hidden = context.model.hidden;
  const double logits = job.tokens() * context.shard.vocab;
  // fp8 recipes leave the logits in 16 bits.
  const Linear output = {job.tokens(), hidden, context.shard.vocab, Precision::bf16, 1, false};
  const Linear join = {job.tokens(), 2 * hidden, hidden / job.tp, job.precision, 1, false};
  if (out.pass() != PassKind::forward) {
    out.elementwise(logits, 2 * job.framework.logit_bytes, 3);
    out.column_backward(output);
    if (predicts_further) out.column_backward(join);
    return out.norm(true);
  }
  out.norm(false);
  if (predicts_further) out.column_forward(join);
  out.column_forward(output);
  // Each copy of the logits is written once and read about twice: for the maximum, the sum and the gradient.
  out.elementwise(logits, 3 * job.framework.logit_bytes, 6);
  // The maximum, the target's logit and the sum of each token.
  for (int i = 0; i < 3 && job.tp > 1; ++i)
    out.blocking(context.trace.tensor_group(), CollectiveOp::all_reduce, 4 * job.tokens());
}

void layer_forward(Sublayers& out, const PartContext& context, bool sparse) {
  out.attention_forward();
  if (!sparse) {
    out.norm(false);
    out.mlp_forward(context.shard.ffn);
    return out.residual(false);
  }
  out.route_forward();
  out.exchange(kDispatch, false);
  out.experts_forward();
  out.exchange(kCombine, false);
  out.sum();
}

void layer_backward(Sublayers& out, const PartContext& context, bool sparse) {
  if (context.job.recompute == Recompute::full && !out.is_muted()) layer_forward(out, context, sparse);
  if (sparse) {
    out.sum();
    out.exchange(kDispatch, false);
    out.experts_backward();
    out.exchange(kCombine, false);
    out.route_backward();
  } else {
    out.residual(true);
    out.mlp_backward(context.shard.ffn);
    out.norm(true);
  }
  out.attention_backward();
}

}  // namespace

Block part_block(const PartContext& context, Part part, PassKind kind) {
  constexpr std::array kPassNames = {" forward", " backward", " input gradients", " weight gradients"};
  Sublayers out(std::string(kPartNames[static_cast<int>(part.kind)]) + kPassNames[static_cast<int>(kind)], context,
                kind, part.frozen);
  if (part.frozen && kind != PassKind::forward) return {};
  if (part.kind == PartKind::embedding) {
    embedding_pass(out, context);
  } else if (part.is_layer()) {
    (kind == PassKind::forward ? layer_forward : layer_backward)(out, context, part.kind == PartKind::sparse_layer);
  } else {
    // A further prediction also looks up the next tokens.
    if (part.kind == PartKind::prediction) embedding_pass(out, context);
    loss_pass(out, context, part.kind == PartKind::prediction);
  }
  return out.out().take();
}

Block paired_layer_block(const PartContext& context) {
  Sublayers out("paired expert layers", context, PassKind::backward, false);
  // One stream carries the four exchanges in turn, so each wait is for the last but one.
  const auto await_earlier = [&] { out.out().join(kExpertStream, 1); };
  if (context.job.recompute == Recompute::full) layer_forward(out, context, true);
  out.sum();
  out.exchange(kDispatch, true);
  out.attention_forward();
  out.route_forward();
  out.exchange(kDispatch, true);
  await_earlier();
  out.set_pass(PassKind::inputs);
  out.experts_backward();
  out.exchange(kCombine, true);
  out.set_pass(PassKind::weights);
  out.experts_backward();
  out.set_pass(PassKind::backward);
  await_earlier();
  out.experts_forward();
  out.exchange(kCombine, true);
  await_earlier();
  out.route_backward();
  out.attention_backward();
  out.out().join(kExpertStream);
  out.sum();
  return out.take_beside_exchanges();
}

}  // namespace hopcast::traces
