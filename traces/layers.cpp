#include "hopcast/traces/layers.hpp"

#include <utility>

#include "hopcast/traces/block_builder.hpp"

namespace hopcast::traces {
namespace {

using sim::Bytes;

constexpr double kHalf = 2;  // bytes of an activation or a weight

// A linear layer as one rank holds it. Column-parallel ones split the output, and row-parallel ones the input.
struct Linear {
  double in = 0;
  double out = 0;
  Precision precision = Precision::bf16;
};

class PartWriter {
 public:
  PartWriter(std::string name, const Model& model, const Job& job, TensorGroup group)
      : out_(std::move(name)), model_(model), job_(job), group_(group), shard_(shard_of(model, job.tp)) {}

  Block embedding_forward() {
    elementwise(job_.tokens() * model_.hidden, 2 * kHalf, job_.tp > 1 ? 4 : 1);
    sum_over_ranks();
    return out_.take();
  }

  // The gradient of the table is dense, however few rows a micro-batch touches.
  Block embedding_backward() {
    gather_sequence();
    out_.run(MemoryBound{Bytes(kHalf * (shard_.embedding + 2 * job_.tokens() * model_.hidden)), 3}, 3);
    accumulate(shard_.embedding);
    return out_.take();
  }

  Block layer_forward() {
    write_layer_forward();
    return out_.take();
  }

  Block layer_backward() {
    if (job_.recompute == Recompute::full) write_layer_forward();
    residual(true);
    row_backward(mlp_out());
    activation(true);
    column_backward(mlp_in());
    norm(true);
    residual(true);
    row_backward(projection());
    if (job_.recompute == Recompute::selective) attention(false);
    attention(true);
    positions(true);
    column_backward(qkv());
    norm(true);
    return out_.take();
  }

  Block loss_forward() {
    norm(false);
    column_forward(output());
    // Each copy of the logits is written once and read about twice: for the maximum, the sum and the gradient.
    elementwise(job_.tokens() * shard_.vocab, 3 * job_.framework.logit_bytes, 6);
    // The maximum, the target's logit and the sum of each token.
    for (int i = 0; i < 3 && job_.tp > 1; ++i) blocking(CollectiveOp::all_reduce, Bytes(4 * job_.tokens()));
    return out_.take();
  }

  Block loss_backward() {
    elementwise(job_.tokens() * shard_.vocab, 2 * job_.framework.logit_bytes, 3);
    column_backward(output());
    norm(true);
    return out_.take();
  }

 private:
  Linear qkv() const { return {static_cast<double>(model_.hidden), shard_.qkv, job_.precision}; }
  Linear projection() const { return {shard_.context, static_cast<double>(model_.hidden), job_.precision}; }
  Linear mlp_in() const { return {static_cast<double>(model_.hidden), shard_.ffn * model_.gates(), job_.precision}; }
  Linear mlp_out() const { return {shard_.ffn, static_cast<double>(model_.hidden), job_.precision}; }
  // fp8 recipes leave the logits in 16 bits.
  Linear output() const { return {static_cast<double>(model_.hidden), shard_.vocab, Precision::bf16}; }

  void write_layer_forward() {
    norm(false);
    column_forward(qkv());
    positions(false);
    attention(false);
    row_forward(projection());
    residual(false);
    norm(false);
    column_forward(mlp_in());
    activation(false);
    row_forward(mlp_out());
    residual(false);
  }

  // Memory-bound kernels. The byte counts are per element, read and written.

  void elementwise(double elements, double bytes, int kernels = 1) {
    out_.run(MemoryBound{Bytes(elements * bytes), kernels}, kernels);
  }

  void norm(bool backward) {
    const double elements = job_.local_tokens() * model_.hidden;
    // Unfused, it is a cast to fp32, a square, a mean, two products and a cast back.
    if (!job_.fused_norm) return elementwise(elements, backward ? 72 : 36, backward ? 12 : 7);
    elementwise(elements, (backward ? 3 : 2) * kHalf, backward ? 2 : 1);
  }

  // Backward, the two branches' gradients are added. Dropout adds a mask, and a kernel of its own backward.
  void residual(bool backward) {
    const bool dropout = job_.framework.dropout;
    const double extra = !dropout ? 0 : backward ? 2 * kHalf + 1 : 1;
    elementwise(job_.local_tokens() * model_.hidden, 3 * kHalf + extra, dropout && backward ? 2 : 1);
  }

  void activation(bool backward) {
    const double elements = job_.tokens() * shard_.ffn;
    if (!model_.gated_mlp) return elementwise(elements, (backward ? 3 : 2) * kHalf);
    if (job_.framework.fused_elementwise) return elementwise(elements, (backward ? 5 : 3) * kHalf);
    elementwise(elements, (backward ? 13 : 5) * kHalf, backward ? 4 : 2);
  }

  // Rotary embeddings and norms on queries and keys.
  void positions(bool backward) {
    const double elements = job_.tokens() * (shard_.heads + shard_.kv_heads) * model_.head_dim;
    if (model_.qk_norm) elementwise(elements, (backward ? 3 : 2) * kHalf, 2);
    const bool fused = job_.framework.fused_elementwise;
    if (model_.learned_positions == 0) elementwise(elements, (fused ? 2 : 6) * kHalf, fused ? 2 : 6);
    // The three gradients are packed for the qkv GEMM.
    if (backward) elementwise(job_.tokens() * shard_.qkv, 2 * kHalf);
  }

  void attention(bool backward) {
    const double seq = job_.seq_len;
    const double dim = model_.head_dim;
    if (job_.attention != AttentionKernel::unfused) {
      // Checks, layout changes and the autograd node cost the host about as much as four plain calls.
      return out_.run(FusedAttention{static_cast<double>(job_.micro_batch), seq, shard_.heads, shard_.kv_heads, dim,
                                     job_.attention, backward},
                      4);
    }
    const double batch = job_.micro_batch * shard_.heads;
    out_.run(Gemm{seq, seq, dim, Precision::bf16, batch});
    for (int i = 0; i < (backward ? 3 : 1); ++i) out_.run(Gemm{seq, dim, seq, Precision::bf16, batch});
    // The causal softmax reads only the lower triangle of the scores.
    elementwise(batch * seq * seq, (backward ? 2 : 1.5) * kHalf);
    if (job_.framework.dropout) elementwise(batch * seq * seq, 2 * kHalf + 1);
    elementwise(job_.tokens() * shard_.context, 2 * kHalf);
  }

  // Linear layers.

  // An fp8 operand is cast once, and written both ways round.
  void cast(const Linear& linear, double elements) {
    if (linear.precision == Precision::fp8) elementwise(elements, kHalf + 2);
  }

  Gemm forward_gemm(const Linear& linear) const { return {job_.tokens(), linear.out, linear.in, linear.precision}; }
  Gemm input_gradient(const Linear& linear) const { return {job_.tokens(), linear.in, linear.out, linear.precision}; }

  void weight_gradient(const Linear& linear) {
    const bool fused = job_.framework.fused_accumulation;
    out_.run(Gemm{linear.out, linear.in, job_.tokens(), linear.precision, 1,
                  fused ? 2 * job_.framework.gradient_bytes : kHalf});
    if (!fused) accumulate(linear.in * linear.out);
  }

  void accumulate(double parameters) { elementwise(parameters, kHalf + 2 * job_.framework.gradient_bytes); }

  void column_forward(const Linear& linear) {
    cast(linear, job_.local_tokens() * linear.in);
    gather_then(forward_gemm(linear));
  }

  void row_forward(const Linear& linear) {
    cast(linear, job_.tokens() * linear.in);
    const Gemm gemm = forward_gemm(linear);
    if (!pipelines()) {
      out_.run(gemm);
      return sum_over_ranks();
    }
    out_.run(slices(gemm, 1));
    beside(CollectiveOp::reduce_scatter, activation_bytes());
    out_.run(slices(gemm, job_.tp - 1), 0);
    out_.join(group_.stream);
  }

  void row_backward(const Linear& linear) {
    cast(linear, job_.local_tokens() * linear.out);
    gather_then(input_gradient(linear));
    weight_gradient(linear);
  }

  // With sequence parallelism only a slice of the input was kept, so it is gathered again for the weight gradient.
  void column_backward(const Linear& linear) {
    cast(linear, job_.tokens() * linear.out);
    const bool split = job_.splits_sequence();
    if (job_.tp == 1 || !(job_.framework.async_tensor_backward || pipelines())) {
      out_.run(input_gradient(linear));
      gather_sequence(linear.precision);
      weight_gradient(linear);
      return sum_over_ranks();
    }
    if (split) beside(CollectiveOp::all_gather, activation_bytes(linear.precision));
    out_.run(input_gradient(linear));
    if (split) out_.join(group_.stream);
    beside(split ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce, activation_bytes());
    weight_gradient(linear);
    out_.join(group_.stream);
  }

  // Tensor-parallel traffic.

  bool pipelines() const { return job_.overlap_tp && job_.splits_sequence(); }

  // Pipelined, a GEMM runs rank's slice by rank's slice. Only the last to arrive, or the first to leave, waits.
  Gemm slices(Gemm gemm, int count) const {
    gemm.m *= static_cast<double>(count) / job_.tp;
    return gemm;
  }

  void gather_then(const Gemm& gemm) {
    if (!pipelines()) {
      gather_sequence(gemm.precision);
      return out_.run(gemm);
    }
    beside(CollectiveOp::all_gather, activation_bytes(gemm.precision));
    out_.run(slices(gemm, job_.tp - 1));
    out_.join(group_.stream);
    out_.run(slices(gemm, 1), 0);
  }

  Bytes activation_bytes(Precision precision = Precision::bf16) const {
    return Bytes(job_.tokens() * model_.hidden * (precision == Precision::fp8 ? 1 : kHalf));
  }

  void gather_sequence(Precision precision = Precision::bf16) {
    if (job_.splits_sequence()) blocking(CollectiveOp::all_gather, activation_bytes(precision));
  }

  void sum_over_ranks() {
    if (job_.tp == 1) return;
    blocking(job_.splits_sequence() ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce, activation_bytes());
  }

  void blocking(CollectiveOp op, Bytes bytes) {
    out_.add("tp " + std::string(name_of(op)), Collective{group_.communicator, op, bytes});
  }

  void beside(CollectiveOp op, Bytes bytes) {
    out_.fork(group_.stream, "tp " + std::string(name_of(op)), Collective{group_.communicator, op, bytes});
  }

  BlockBuilder out_;
  const Model& model_;
  const Job& job_;
  TensorGroup group_;
  Shard shard_;
};

}  // namespace

PartBlocks embedding_blocks(const Model& model, const Job& job, TensorGroup group) {
  return {PartWriter("embedding forward", model, job, group).embedding_forward(),
          PartWriter("embedding backward", model, job, group).embedding_backward()};
}

PartBlocks layer_blocks(const Model& model, const Job& job, TensorGroup group) {
  return {PartWriter("layer forward", model, job, group).layer_forward(),
          PartWriter("layer backward", model, job, group).layer_backward()};
}

PartBlocks loss_blocks(const Model& model, const Job& job, TensorGroup group) {
  return {PartWriter("loss forward", model, job, group).loss_forward(),
          PartWriter("loss backward", model, job, group).loss_backward()};
}

Block optimizer_block(const Job& job, double held, double owned) {
  const Framework& framework = job.framework;
  // Gradients are read for their norm, scaled, and read by Adam; the state is read and written; weights are cast.
  const double update = 4 * framework.gradient_bytes + 2 * framework.optimizer_bytes + 4 + kHalf;
  // fp8 weights are cast again after each update.
  const double refresh = framework.gradient_bytes + (job.precision == Precision::fp8 ? kHalf + 2 : 0);
  BlockBuilder out("optimizer");
  out.run(MemoryBound{Bytes(owned * update + held * refresh), 5}, 5);
  return out.take();
}

}  // namespace hopcast::traces
