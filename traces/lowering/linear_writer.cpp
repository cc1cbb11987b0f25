#include "hopcast/traces/lowering/linear_writer.hpp"

#include <utility>

#include "hopcast/traces/lowering/casts.hpp"

namespace hopcast::traces {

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
  return tokens_ * width * operand_bytes(precision);
}

Gemm LinearWriter::gemm_of(const Linear& linear, double m, double n, double k) const {
  return {.m = m,
          .n = n,
          .k = k,
          .precision = linear.precision,
          .batch = linear.matrices,
          .has_fine_scales = has_fine_scales(job_),
          .is_grouped = linear.is_grouped};
}

Gemm LinearWriter::forward_gemm(const Linear& linear) const {
  Gemm gemm = gemm_of(linear, linear.rows, linear.out, linear.in);
  gemm.weight_bytes = linear.weight_bytes;
  gemm.continues = linear.continues;
  return gemm;
}

Gemm LinearWriter::input_gradient(const Linear& linear) const {
  return gemm_of(linear, linear.rows, linear.in, linear.out);
}

void LinearWriter::cast(const Linear& linear, double elements, bool backward) {
  if (job_.serves()) return elementwise(elements, kHalf + operand_bytes(linear.precision));
  const ElementCost::Pass cost = cast_cost(job_);
  elementwise(elements, cost.bytes, cost.kernels);
  // Scaled in tiles of 1 x 128, an input that was kept only one way round must be quantised again along the other axis.
  if (backward && job_.framework.narrow_activations) elementwise(linear.matrices * linear.rows, 2 * linear.in);
  // Transformer Engine keeps its narrow weights for a step. PyTorch's own modules cast them for each use.
  if (job_.framework.native_layers && !job_.options.software.fp8_all_gather)
    elementwise(linear.matrices * linear.in * linear.out, cost.bytes, cost.kernels);
}

// What goes with a GEMM on `elements` of input.
void LinearWriter::prepare(const Linear& linear, double elements, bool backward) {
  if (is_narrow(linear.precision) && !linear.input_is_cast) cast(linear, elements, backward);
  const FineTuning& tuning = job_.options.tuning;
  if (!linear.in_layer || (!frozen_ && tuning.lora_rank == 0)) return;
  // Quantised weights are expanded, unless the GEMM takes them as they are.
  const double stored = weight_bytes(tuning.base_weights);
  if (stored < kHalf && !is_narrow(linear.precision))
    elementwise(linear.matrices * linear.in * linear.out, stored + kHalf);
  const double rank = tuning.lora_rank;
  for (int adapter = 0; adapter < linear.adapters && !frozen_; ++adapter) {
    const double adapted = linear.adapted_out / linear.adapters;
    const auto [from, to] = backward ? std::pair(adapted, linear.in) : std::pair(linear.in, adapted);
    run(Gemm{linear.rows, rank, from, Precision::bf16, linear.matrices});
    // Its result is written out and then added, unless Transformer Engine's GEMM adds it in place.
    const double output_bytes = (job_.framework.fused_accumulation ? 2 : 4) * kHalf;
    run(Gemm{linear.rows, to, rank, Precision::bf16, linear.matrices, output_bytes});
  }
}

// Transformer Engine launches each expert's GEMM from a loop in C++, at about a tenth of the cost of a call from
// Python. PyTorch and the serving engines have one kernel for them all.
void LinearWriter::run_gemm(const Linear& linear, const Gemm& gemm) {
  constexpr double kLoopedLaunch = 0.1;
  const bool is_one_kernel = job_.serves() || job_.framework.native_layers;
  run(gemm, is_one_kernel ? 1 : 1 + kLoopedLaunch * std::max(0.0, linear.matrices - 1));
}

void LinearWriter::weight_gradient(const Linear& linear) {
  const double rank = job_.options.tuning.lora_rank;
  if (!trains_weights() || (rank > 0 && !linear.in_layer)) return;
  const PassKind kind = std::exchange(kind_, PassKind::backward);
  if (rank > 0) {
    for (int adapter = 0; adapter < linear.adapters; ++adapter) {
      for (const double width : {linear.in, linear.adapted_out / linear.adapters})
        run(Gemm{width, rank, linear.rows, Precision::bf16, linear.matrices});
    }
  } else {
    const bool fused = job_.framework.fused_accumulation;
    Gemm gemm = gemm_of(linear, linear.out, linear.in, linear.rows);
    if (fused) gemm.output_bytes = 2 * job_.gradient_bytes();
    run_gemm(linear, gemm);
    if (!fused) accumulate(linear.matrices * linear.in * linear.out);
  }
  kind_ = kind;
}

void LinearWriter::accumulate(double parameters) { elementwise(parameters, kHalf + 2 * job_.gradient_bytes()); }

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
  // PyTorch's version receives a partial result from each rank, and then sums them.
  if (job_.framework.native_layers) elementwise(activation_bytes(linear.out), 1 + 1.0 / job_.tp);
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
  const bool needs_input = job_.options.tuning.lora_rank == 0 || linear.adapters > 0;
  const bool regathers = split && needs_input && !job_.framework.native_layers;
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

// Pipelined, a GEMM runs on one rank's slice at a time. Only the last to arrive, or the first to leave, waits.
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
  if (!job_.splits_sequence()) return;
  blocking(trace_.tensor_group(), CollectiveOp::all_gather, activation_bytes(width, precision));
  reorder_sequences(activation_bytes(width, precision));
}

// NCCL lays the ranks' slices end to end. DTensor's activations have the batch outermost, so it copies them across.
void LinearWriter::reorder_sequences(double bytes) {
  if (job_.framework.native_layers && job_.splits_sequence() && job_.micro_batch > 1) elementwise(bytes, 2);
}

void LinearWriter::sum_over_ranks(double width) {
  reorder_sequences(activation_bytes(width));
  if (job_.tp > 1)
    blocking(trace_.tensor_group(), job_.splits_sequence() ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce,
             activation_bytes(width));
}

}  // namespace hopcast::traces
