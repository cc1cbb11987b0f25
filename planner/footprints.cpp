// Extends section 4 of arXiv:2205.05198 to gated MLPs, grouped queries, latents, experts and fused attention.
#include "hopcast/planner/footprints.hpp"

#include <algorithm>

#include "hopcast/traces/lowering/sublayers.hpp"

namespace hopcast::planner {
namespace {

using traces::Job;
using traces::Model;
using traces::PartKind;
using traces::Recompute;

struct Tensors {
  double always = 0;
  double light = 0;   // what light recomputation makes again
  double core = 0;    // and what recomputing attention's core does
  double widest = 0;  // gradient
};

// An fp8 GEMM keeps only the one-byte copy of its input.
double gemm_input(const Job& job) { return job.precision == traces::Precision::fp8 ? 1 : 2; }

bool is_narrow(const Job& job) { return job.precision == traces::Precision::fp8 && job.framework.narrow_activations; }

Tensors attention_tensors(const Model& model, const Job& job, const traces::Shard& shard) {
  const bool dropout = job.framework.dropout;
  const double stream = job.local_tokens() * model.hidden;
  const double tokens = job.tokens();
  // Both norms keep their input, and the GEMMs after them theirs. An unfused norm keeps fp32 copies too.
  Tensors tensors = {stream * (4 * model.residual_streams + (job.fused_norm ? 0 : 8) + (dropout ? 2 : 0)),
                     2 * stream * gemm_input(job)};
  (model.latents.kv_rank > 0 ? tensors.light : tensors.always) += 2 * tokens * shard.qkv;
  // The projection has a copy of attention's output if that was cast, or traded with other ranks.
  const bool is_copied =
      job.precision == traces::Precision::fp8 || (job.cp > 1 && job.cp_mode == traces::ContextMode::all_to_all);
  tensors.always += tokens * shard.context * (is_narrow(job) ? 1.5 : 2 + (is_copied ? gemm_input(job) : 0)) +
                    job.local_tokens() * shard.latent * (2 + gemm_input(job));
  if (model.qk_norm) tensors.always += 2 * tokens * (shard.heads + shard.kv_heads) * model.head_dim;
  const double scores = job.attention == traces::AttentionKernel::unfused ? tokens * job.seq_len * shard.heads : 0;
  // The softmax's output; with dropout, also its mask and output. A fused kernel keeps a sum for each row.
  tensors.core = scores > 0 ? scores * (dropout ? 5 : 2) : 4 * tokens * shard.heads;
  tensors.widest = std::max(4 * scores, 2 * tokens * shard.qkv);
  return tensors;
}

void add_mlp(Tensors& tensors, const Model& model, const Job& job, double elements, bool is_routed) {
  // Unfused, the gate's activation is a tensor of its own.
  tensors.always += (is_narrow(job) ? 1 : 2) * elements *
                    (model.gates() + (model.gated_mlp && !job.framework.fused_elementwise ? 1 : 0));
  (is_routed ? tensors.light : tensors.always) += elements * gemm_input(job);
  tensors.widest = std::max(tensors.widest, 2 * elements * model.gates());
}

Footprint layer_footprint(const Model& model, const Job& job, const traces::Shard& shard, bool sparse) {
  Tensors tensors = attention_tensors(model, job, shard);
  add_mlp(tensors, model, job, job.tokens() * (sparse ? shard.shared_ffn : shard.ffn), false);
  if (sparse) {
    const double rows = expert_load(model, job).rows;
    add_mlp(tensors, model, job, rows * model.experts.ffn_hidden / job.expert_tp, true);
    tensors.always += rows * model.hidden * gemm_input(job) + 12 * job.routed_tokens() * model.experts.count;
    // A gradient on each side of an exchange.
    tensors.widest = std::max(tensors.widest, 4 * rows * model.hidden);
  }
  const double all = tensors.always + tensors.light + tensors.core;
  const double kept = job.recompute == Recompute::full ? 2 * job.local_tokens() * model.hidden * model.residual_streams
                      : recomputes_lightly(model, job) ? all - tensors.light
                      : job.recompute == Recompute::selective ? all - tensors.core
                                                              : all;
  // Gradients of the widest activation and of the gathered input, and whatever is computed again.
  return {kept, tensors.widest + 2 * job.tokens() * model.hidden + all - kept};
}

}  // namespace

std::vector<Footprint> footprints(const Model& model, const Job& job) {
  const traces::Shard shard = shard_of(model, job.tp);
  const double logits = job.tokens() * shard.vocab;
  const double trained = job.options.tuning.lora_rank > 0 ? 0 : 1;
  // Autograd is handed a 16-bit gradient for each weight, even where the real one is accumulated in place.
  const Footprint loss = {4 * job.local_tokens() * model.hidden + logits * std::min(4.0, job.framework.logit_bytes),
                          logits * std::max(0.0, job.framework.logit_bytes - 4) + 2 * shard.output * trained +
                              2 * job.tokens() * model.hidden};
  std::vector<Footprint> table(traces::Part::kCount);
  const auto entry = [&](PartKind kind) -> Footprint& { return table[traces::Part{kind}.index()]; };
  entry(PartKind::embedding) = {0, 2 * shard.embedding};
  entry(PartKind::dense_layer) = layer_footprint(model, job, shard, false);
  if (model.experts.count > 0) entry(PartKind::sparse_layer) = layer_footprint(model, job, shard, true);
  entry(PartKind::prediction) = entry(PartKind::loss) = loss;
  return table;
}

}  // namespace hopcast::planner
