#include "hopcast/traces/lowering/linear_writer.hpp"

#include <utility>

namespace hopcast::traces {
namespace {

Gemm forward_gemm(const Linear& linear) {
  return {linear.rows,     linear.out, linear.in,           linear.precision,
          linear.matrices, kHalf,      linear.weight_bytes, linear.continues};
}
Gemm input_gradient(const Linear& linear) {
  return {linear.rows, linear.in, linear.out, linear.precision, linear.matrices};
}

}  // namespace

LinearWriter::LinearWriter(std::string name, const Job& job, TraceBuilder& trace, PassKind kind, bool frozen)
    : LinearWriter(std::move(name), job, trace, kind, frozen, job.tokens()) {}

LinearWriter::LinearWriter(std::string name, const Job& job, TraceBuilder& trace, PassKind kind, bool frozen,
                           double tokens)
    : out_(std::move(name)), job_(job), trace_(trace), kind_(kind), frozen_(frozen), tokens_(tokens) {}

void LinearWriter::run(const Kernel& kernel, double launches) {
  if (!is_muted()) out_.run(kernel, launches);
}

void LinearWriter::elementwise(double elements, double bytes, int kernels) {
  run(MemoryBound{sim::Bytes(elements * bytes), kernels}, kernels);
}

void LinearWriter::blocking(int communicator, CollectiveOp op, double bytes) {
  if (!is_muted()) out_.add(std::string(name_of(op)), Collective{communicator, op, sim::Bytes(bytes)});
}

void LinearWriter::beside(CollectiveOp op, double bytes) {
  out_.fork(kTensorStream, std::string(name_of(op)), Collective{trace_.tensor_group(), op, sim::Bytes(bytes)});
}

double LinearWriter::activation_bytes(double width, Precision precision) const {
  return tokens_ * width * (precision == Precision::fp8 ? 1 : kHalf);
}

// What goes with a GEMM on `elements` of input.
void LinearWriter::prepare(const Linear& linear, double elements, bool backward) {
  // An fp8 operand is cast once, and for training written both ways round.
  if (linear.precision == Precision::fp8 && !linear.input_is_cast)
    elementwise(elements, kHalf + (job_.serves() ? 1 : 2));
  // Scaled in tiles of 1 x 128, the weight gradient's operands must both be quantised again along the other axis.
  if (linear.precision == Precision::fp8 && backward && job_.framework.narrow_activations)
    elementwise(linear.matrices * linear.rows, kHalf * linear.out + 2 * linear.in, 2);
  const FineTuning& tuning = job_.options.tuning;
  if (!linear.in_layer || (!frozen_ && tuning.lora_rank == 0)) return;
  if (tuning.base_weights != WeightFormat::bf16)
    elementwise(linear.matrices * linear.in * linear.out, weight_bytes(tuning.base_weights) + kHalf);
  if (frozen_) return;
  const double rank = tuning.lora_rank;
  const auto [from, to] = backward ? std::pair(linear.out, linear.in) : std::pair(linear.in, linear.out);
  run(Gemm{linear.rows, rank, from, Precision::bf16, linear.matrices});
  run(Gemm{linear.rows, to, rank, Precision::bf16, linear.matrices, 2 * kHalf});
}

// The host launches an expert's GEMM from a loop in C++, at about half the cost of a call from Python. Serving
// engines have one kernel for them all.
void LinearWriter::run_gemm(const Linear& linear, const Gemm& gemm) {
  run(gemm, job_.serves() ? 1 : (1 + linear.matrices) / 2);
}

void LinearWriter::weight_gradient(const Linear& linear) {
  const double rank = job_.options.tuning.lora_rank;
  if (!trains_weights() || (rank > 0 && !linear.in_layer)) return;
  const PassKind kind = std::exchange(kind_, PassKind::backward);
  if (rank > 0) {
    for (const double width : {linear.in, linear.out})
      run(Gemm{width, rank, linear.rows, Precision::bf16, linear.matrices});
  } else {
    const bool fused = job_.framework.fused_accumulation;
    run_gemm(linear, Gemm{linear.out, linear.in, linear.rows, linear.precision, linear.matrices,
                          fused ? 2 * job_.framework.gradient_bytes : kHalf});
    if (!fused) accumulate(linear.matrices * linear.in * linear.out);
  }
  kind_ = kind;
}

void LinearWriter::accumulate(double parameters) { elementwise(parameters, kHalf + 2 * job_.framework.gradient_bytes); }

void LinearWriter::plain_forward(const Linear& linear) {
  prepare(linear, linear.matrices * linear.rows * linear.in, false);
  run_gemm(linear, forward_gemm(linear));
}

void LinearWriter::plain_backward(const Linear& linear) {
  prepare(linear, linear.matrices * linear.rows * linear.out, true);
  run_gemm(linear, input_gradient(linear));
  weight_gradient(linear);
}

void LinearWriter::column_forward(const Linear& linear) {
  prepare(linear, local_tokens() * linear.in, false);
  gather_then(forward_gemm(linear));
}

void LinearWriter::row_forward(const Linear& linear) {
  if (is_muted()) return;
  prepare(linear, linear.rows * linear.in, false);
  const Gemm gemm = forward_gemm(linear);
  if (!pipelines()) {
    run(gemm);
    return sum_over_ranks(linear.out);
  }
  run(slices(gemm, 1));
  beside(CollectiveOp::reduce_scatter, activation_bytes(linear.out));
  run(slices(gemm, job_.tp - 1), 0);
  out_.join(kTensorStream);
}

void LinearWriter::row_backward(const Linear& linear) {
  prepare(linear, local_tokens() * linear.out, true);
  gather_then(input_gradient(linear));
  weight_gradient(linear);
}

// With sequence parallelism Megatron keeps only a slice of the input, and gathers it again for the weight gradient.
void LinearWriter::column_backward(const Linear& linear) {
  prepare(linear, linear.rows * linear.out, true);
  const bool split = job_.splits_sequence();
  const bool regathers = split && !job_.framework.native_layers;
  if (job_.tp == 1 || kind_ != PassKind::backward || !(job_.framework.async_tensor_backward || pipelines())) {
    run(input_gradient(linear));
    if (regathers && trains_weights())
      out_.add("all_gather", Collective{trace_.tensor_group(), CollectiveOp::all_gather,
                                        sim::Bytes(activation_bytes(linear.in, linear.precision))});
    weight_gradient(linear);
    return sum_over_ranks(linear.in);
  }
  if (regathers) beside(CollectiveOp::all_gather, activation_bytes(linear.in, linear.precision));
  run(input_gradient(linear));
  if (regathers) out_.join(kTensorStream);
  beside(split ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce, activation_bytes(linear.in));
  weight_gradient(linear);
  out_.join(kTensorStream);
}

// Pipelined, a GEMM runs rank's slice by rank's slice. Only the last to arrive, or the first to leave, waits.
Gemm LinearWriter::slices(Gemm gemm, int count) const {
  gemm.m *= static_cast<double>(count) / job_.tp;
  return gemm;
}

void LinearWriter::gather_then(const Gemm& gemm) {
  if (!pipelines() || is_muted()) {
    gather_sequence(gemm.k, gemm.precision);
    return run(gemm);
  }
  beside(CollectiveOp::all_gather, activation_bytes(gemm.k, gemm.precision));
  run(slices(gemm, job_.tp - 1));
  out_.join(kTensorStream);
  run(slices(gemm, 1), 0);
}

void LinearWriter::gather_sequence(double width, Precision precision) {
  if (job_.splits_sequence())
    blocking(trace_.tensor_group(), CollectiveOp::all_gather, activation_bytes(width, precision));
}

void LinearWriter::sum_over_ranks(double width) {
  if (job_.tp > 1)
    blocking(trace_.tensor_group(), job_.splits_sequence() ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce,
             activation_bytes(width));
}

}  // namespace hopcast::traces
