#include "hopcast/planner/memory.hpp"

#include <algorithm>
#include <numeric>

#include "hopcast/traces/schedule.hpp"

namespace hopcast::planner {
namespace {

using sim::Bytes;
using traces::Job;
using traces::Model;
using traces::Recompute;

// Bytes for one micro-batch.
struct Footprints {
  double layer_kept = 0;     // from its forward pass to its backward one
  double layer_working = 0;  // during its backward pass, on top of what is kept
  double loss_kept = 0;
  double loss_working = 0;
  double embedding_working = 0;
  double boundary = 0;  // a tensor between stages
};

// Extends section 4 of arXiv:2205.05198 to gated MLPs, grouped queries and fused attention.
Footprints footprints(const Model& model, const Job& job) {
  const traces::Shard shard = shard_of(model, job.tp);
  const traces::Framework& framework = job.framework;
  const double stream = 2 * job.local_tokens() * model.hidden;
  const double tokens = job.tokens();
  // An fp8 GEMM keeps only the one-byte copy of its input.
  const double gemm_input = job.precision == traces::Precision::fp8 ? 0.5 : 1;

  // Both norms keep their input, and the GEMMs after them theirs. An unfused norm keeps fp32 copies too.
  double layer = stream * (2 + 2 * gemm_input + (job.fused_norm ? 0 : 4) + (framework.dropout ? 1 : 0));
  layer +=
      2 * tokens *
      (shard.qkv + shard.context * (gemm_input < 1 ? 1.5 : 1) + shard.ffn * model.gates() + shard.ffn * gemm_input);
  if (model.qk_norm) layer += 2 * tokens * (shard.heads + shard.kv_heads) * model.head_dim;
  // Unfused, the gate's activation is a tensor of its own.
  if (model.gated_mlp && !framework.fused_elementwise) layer += 2 * tokens * shard.ffn;
  const double scores = job.attention == traces::AttentionKernel::unfused ? tokens * job.seq_len * shard.heads : 0;
  // The softmax's output; with dropout, also its mask and output. A fused kernel keeps a sum for each row.
  const double core = scores > 0 ? scores * (framework.dropout ? 5 : 2) : 4 * tokens * shard.heads;

  Footprints sizes = {.boundary = stream};
  sizes.layer_kept = job.recompute == Recompute::full        ? stream
                     : job.recompute == Recompute::selective ? layer
                                                             : layer + core;
  // Gradients of the widest activation and of the gathered input, and whatever is computed again.
  sizes.layer_working = std::max(2 * tokens * shard.ffn * model.gates(), 4 * scores) + 2 * tokens * model.hidden +
                        (layer + core - sizes.layer_kept);
  // Autograd is handed a 16-bit gradient for each weight, even where the real one is accumulated in place.
  sizes.loss_kept = 2 * stream + tokens * shard.vocab * std::min(4.0, framework.logit_bytes);
  sizes.loss_working =
      tokens * shard.vocab * std::max(0.0, framework.logit_bytes - 4) + 2 * shard.output + 2 * tokens * model.hidden;
  sizes.embedding_working = 2 * shard.embedding;
  return sizes;
}

// Walks the stage's passes for the moment when the most is held.
void add_activations(StageMemory& memory, const Model& model, const Job& job, int micro_batches,
                     const Footprints& sizes) {
  const std::vector<traces::Chunk> chunks = chunks_of(model, job, memory.stage);
  // The other schedules repeat themselves once every chunk has been through a group of micro-batches.
  const bool holds_all = job.schedule == traces::Schedule::gpipe;
  const int walked =
      holds_all ? 1 : std::min(micro_batches, job.virtual_stages > 1 ? 3 * job.pp : job.pp - memory.stage);
  double held = 0;
  const auto consider = [&](double activations, double workspace) {
    if (Bytes(activations + workspace) <= memory.activations + memory.workspace) return;
    memory.activations = Bytes(activations);
    memory.workspace = Bytes(workspace);
  };
  for (const traces::Pass& pass : passes_of(job, walked, memory.stage)) {
    const traces::Chunk& chunk = chunks[pass.chunk];
    const double layers = chunk.layers * sizes.layer_kept + (chunk.has_loss ? 0 : sizes.boundary);
    const double loss = chunk.has_loss ? sizes.loss_kept : 0;
    if (!pass.backward) {
      held += (layers + loss) * (holds_all ? micro_batches : 1);
      continue;
    }
    if (chunk.has_loss) consider(held - loss, loss + sizes.loss_working);
    if (chunk.layers > 0) consider(held - loss, sizes.layer_working);
    held -= layers + loss;
    if (chunk.has_embedding) consider(held, sizes.embedding_working);
  }
}

}  // namespace

const StageMemory& Memory::fullest() const { return *std::ranges::max_element(stages, {}, &StageMemory::allocated); }
const StageMemory& Memory::tightest() const { return *std::ranges::min_element(stages, {}, &StageMemory::headroom); }

Memory estimate_memory(const Model& model, const Job& job, const cost_models::Profile& profile, int gpus,
                       Bytes capacity) {
  const Footprints sizes = footprints(model, job);
  const traces::Shard shard = shard_of(model, job.tp);
  const Bytes runtime = sim::gibibytes(profile.get("memory.reserve_gib"));
  const double fragmentation = profile.get("memory.fragmentation");
  Memory memory;
  for (int stage = 0; stage < job.pp; ++stage) {
    const double parameters = stage_parameters(model, job, stage);
    StageMemory& use = memory.stages.emplace_back(StageMemory{.stage = stage, .capacity = capacity});
    // In fp8 the weights of the layers are kept as a copy and its transpose, which take the same two bytes.
    use.weights = Bytes(2 * parameters);
    use.gradients = Bytes(job.framework.gradient_bytes * parameters);
    use.optimizer = Bytes(job.framework.optimizer_bytes * parameters / (job.zero > 0 ? job.dp(gpus) : 1));
    add_activations(use, model, job, job.micro_batches(gpus), sizes);
    // Transformer Engine keeps one stand-in gradient for each shape of weight; otherwise one real one is alive.
    use.workspace +=
        Bytes(2 * (job.framework.fused_accumulation ? std::reduce(shard.dense_layer.begin(), shard.dense_layer.end())
                                                    : std::ranges::max(shard.dense_layer)));
    use.reserve = runtime + (use.activations + use.workspace) * fragmentation;
  }
  return memory;
}

Memory estimate_memory(const Model& model, const Job& job, const cost_models::Profile& profile,
                       const topology::Cluster& cluster) {
  const int width = cluster.gpu_count() / job.pp;
  Memory memory = estimate_memory(model, job, profile, cluster.gpu_count(), Bytes());
  for (StageMemory& use : memory.stages)
    use.capacity = smallest_memory(cluster, use.stage * width, (use.stage + 1) * width - 1);
  return memory;
}

Bytes smallest_memory(const topology::Cluster& cluster, topology::Rank first, topology::Rank last) {
  Bytes least = cluster.gpu(first).memory;
  topology::Rank begin = 0;
  for (const auto& [type, count] : cluster.spec().groups) {
    // One node's worth of a group shows every GPU that it has.
    const topology::Rank from = std::max(first, begin);
    begin += count * type.gpu_count();
    for (topology::Rank rank = from; rank <= std::min({last, begin - 1, from + type.gpu_count() - 1}); ++rank) {
      least = std::min(least, cluster.gpu(rank).memory);
    }
  }
  return least;
}

}  // namespace hopcast::planner
