#include "hopcast/traces/experts/kernels.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::traces {
namespace {

Kernels moving(double bytes) { return {MemoryBound{sim::Bytes(bytes)}}; }

double operand_bytes(Precision precision) { return precision == Precision::fp8 ? 1 : 2; }

double travelling_bytes(const LayerKernels& layer, Phase phase) {
  return token_bytes(layer.exchange, phase, layer.model.hidden, layer.model.experts.top_k).count();
}

// Grouped GEMMs, with every expert given the mean number of rows.
Kernels grouped_mlp(const LayerKernels& layer, ExpertWork work, double width, bool fused) {
  if (work.rows == 0 || width == 0) return {};
  const double hidden = layer.model.hidden;
  const double gates = layer.model.gates();
  const double operand = operand_bytes(layer.precision);
  const double stored = weight_bytes(layer.model.experts.weights);
  const double rows = work.rows / work.experts;
  // Fused, the activation is the first GEMM's epilogue.
  Kernels kernels = {
      Gemm{rows, width * gates, hidden, layer.precision, work.experts, fused ? operand / gates : 2, stored},
      Gemm{rows, hidden, width, layer.precision, work.experts, 2, stored}};
  if (!fused) kernels.emplace_back(MemoryBound{sim::Bytes(work.rows * width * (2 * gates + operand))});
  return kernels;
}

}  // namespace

ExpertWork work_of(const std::vector<Slot>& slots, Wave wave, double tokens) {
  ExpertWork work;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const double share = wave.share_of(slot, slots.size());
    if (share == 0) continue;
    work.rows += slots[slot].rows * tokens * share;
    work.experts += 1 - std::pow(1 - std::min(1.0, slots[slot].rows * share), tokens);
  }
  if (work.experts == 0) return {};
  return work;
}

std::vector<double> copies_of(Backend backend, const Fanout& fanout, bool fused) {
  std::vector<double> copies = backend == Backend::all_to_all                    ? fanout.rows
                               : fused || backend == Backend::deepep_low_latency ? fanout.pairs
                                                                                 : fanout.to_rank;
  if (is_broadcast(backend)) std::ranges::fill(copies, 1);
  return copies;
}

Kernels LayerKernels::route(double tokens) const {
  const double count = model.experts.count;
  return {Gemm{tokens, count, static_cast<double>(model.hidden), Precision::bf16, 1, 4},
          MemoryBound{sim::Bytes(4 * tokens * count)}};
}

Kernels LayerKernels::pack(double tokens, double copies) const {
  const bool permutes = exchange.backend == Backend::all_to_all || exchange.backend == Backend::aggregated;
  const bool casts = exchange.payload[kDispatch] >= Payload::fp8 && exchange.backend != Backend::deepep_low_latency;
  if (!permutes && !casts) return {};
  return moving(2 * tokens * model.hidden + (permutes ? copies : tokens) * travelling_bytes(*this, kDispatch));
}

Kernels LayerKernels::unpack(double copies, ExpertWork work) const {
  if (fused || exchange.backend == Backend::deepep_low_latency) return {};
  return moving(std::min(copies, work.rows) * travelling_bytes(*this, kDispatch) +
                work.rows * model.hidden * operand_bytes(precision));
}

Kernels LayerKernels::experts(ExpertWork work) const {
  return grouped_mlp(*this, work, model.experts.ffn_hidden, fused);
}

Kernels LayerKernels::gather(double copies, ExpertWork work) const {
  if (fused || exchange.backend == Backend::deepep_low_latency) return {};
  return moving(2 * work.rows * model.hidden + copies * travelling_bytes(*this, kCombine));
}

Kernels LayerKernels::sum(double tokens, double copies) const {
  if (exchange.backend == Backend::all_gather || (is_deepep(exchange.backend) && !fused)) return {};
  return moving(copies * travelling_bytes(*this, kCombine) + 2 * tokens * model.hidden);
}

Kernels LayerKernels::shared_experts(double tokens) const {
  return grouped_mlp(*this, {tokens, 1}, model.experts.shared_ffn_hidden, false);
}

Kernels LayerKernels::attention_output(double tokens) const {
  Kernels kernels;
  for (const Projection& projection : shard_of(model, 1).from_heads)
    kernels.emplace_back(Gemm{tokens, projection.out, projection.in, precision});
  return kernels;
}

}  // namespace hopcast::traces
