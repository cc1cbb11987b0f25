#include "hopcast/traces/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace hopcast::traces {
namespace {

double sum(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

// Forward passes before the first backward one, less one.
int warm_up(const Job& job, int total, int stage) {
  const int later_stages = job.pp - stage - 1;
  if (job.schedule == Schedule::gpipe) return total;
  return std::min(total, job.virtual_stages == 1 ? later_stages : 2 * later_stages + (job.virtual_stages - 1) * job.pp);
}

}  // namespace

std::vector<Chunk> chunks_of(const Model& model, const Job& job, int stage) {
  const int slots = job.pp * job.virtual_stages;
  const int spare = model.layers % slots;
  std::vector<Chunk> chunks;
  for (int slot = stage; slot < slots; slot += job.pp) {
    const bool has_spare = slot >= slots - 1 - spare && slot < slots - 1;
    chunks.push_back({model.layers / slots + (has_spare ? 1 : 0), slot == 0, slot == slots - 1});
  }
  return chunks;
}

ChunkTensors tensors_of(const Model& model, const Job& job, const Chunk& chunk) {
  const Shard shard = shard_of(model, job.tp);
  ChunkTensors tensors = {.layer = shard.dense_layer};
  if (chunk.has_embedding) tensors.embedding = {shard.embedding};
  if (chunk.has_loss) tensors.loss = {shard.final_norm + (model.tied_embeddings && job.pp == 1 ? 0 : shard.output)};
  return tensors;
}

double stage_parameters(const Model& model, const Job& job, int stage) {
  double total = 0;
  for (const Chunk& chunk : chunks_of(model, job, stage)) {
    const ChunkTensors tensors = tensors_of(model, job, chunk);
    total += sum(tensors.embedding) + chunk.layers * sum(tensors.layer) + sum(tensors.loss);
  }
  return total;
}

std::vector<Pass> passes_of(const Job& job, int micro_batches, int stage) {
  const int chunks = job.virtual_stages;
  const int total = micro_batches * chunks;
  // Micro-batches go through each chunk in groups of pp, and backward passes take the chunks in reverse.
  const auto nth = [&](int index, bool backward) {
    const int chunk = index / job.pp % chunks;
    return Pass{index / (job.pp * chunks) * job.pp + index % job.pp, backward ? chunks - 1 - chunk : chunk, backward};
  };
  const int lead = warm_up(job, total, stage);
  std::vector<Pass> passes;
  passes.reserve(2 * static_cast<std::size_t>(total));
  for (int index = 0; index < total + lead; ++index) {
    if (index < total) passes.push_back(nth(index, false));
    if (index >= lead) passes.push_back(nth(index - lead, true));
  }
  return passes;
}

}  // namespace hopcast::traces
