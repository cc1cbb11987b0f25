// The kernels and tensor-parallel traffic of each part of a transformer, for one micro-batch on one rank.
// The split follows Megatron-LM: arXiv:1909.08053, and arXiv:2205.05198 for sequence parallelism and recomputation.
#pragma once

#include "hopcast/traces/job.hpp"
#include "hopcast/traces/model.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

// Where tensor-parallel traffic goes. The stream carries what runs beside compute.
struct TensorGroup {
  int communicator = 0;
  int stream = 0;
};

struct PartBlocks {
  Block forward;
  Block backward;  // with any recomputation
};

PartBlocks embedding_blocks(const Model& model, const Job& job, TensorGroup group);
PartBlocks layer_blocks(const Model& model, const Job& job, TensorGroup group);
PartBlocks loss_blocks(const Model& model, const Job& job, TensorGroup group);

// Adam on `owned` of the `held` parameters of a rank, with gradient clipping and clearing.
Block optimizer_block(const Job& job, double held, double owned);

}  // namespace hopcast::traces
