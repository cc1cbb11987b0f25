// Pipelines: which layers a stage holds, and the order in which it runs them.
#pragma once

#include <vector>

#include "hopcast/traces/job.hpp"
#include "hopcast/traces/model.hpp"

namespace hopcast::traces {

// A run of consecutive layers. Chunk c of stage s is the (c * pp + s)th of the model.
struct Chunk {
  int layers = 0;
  bool has_embedding = false;
  bool has_loss = false;
};

// Spare layers are dealt out backwards from the last chunk but one: the last has the loss to compute, and the first
// ones hold activations longest.
std::vector<Chunk> chunks_of(const Model& model, const Job& job, int stage);

// The parameters of one rank, tensor by tensor in forward order, in the chunk's embedding, one layer, and its loss.
// Tied embeddings are held once if one stage has both ends, and otherwise at each end.
struct ChunkTensors {
  std::vector<double> embedding;
  std::vector<double> layer;
  std::vector<double> loss;
};
ChunkTensors tensors_of(const Model& model, const Job& job, const Chunk& chunk);

// On one rank of the stage.
double stage_parameters(const Model& model, const Job& job, int stage);

struct Pass {
  int micro_batch = 0;
  int chunk = 0;
  bool backward = false;

  bool operator==(const Pass&) const = default;
};

// Megatron-LM's order (megatron/core/pipeline_parallel/schedules.py).
std::vector<Pass> passes_of(const Job& job, int micro_batches, int stage);

}  // namespace hopcast::traces
