// Pipelines: where each run of layers lies, and the order in which a stage runs its passes.
#pragma once

#include <vector>

#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

// The model is cut into slots, each a run of consecutive layers. A stage's chunks are the slots that it holds.
int slot_of(const Job& job, int stage, int chunk);
int stage_of(const Job& job, int slot);

// A backward pass is whole, or split into the gradients of its inputs and, later, those of its weights.
enum class PassKind { forward, backward, inputs, weights };

struct Pass {
  int micro_batch = 0;
  int chunk = 0;
  PassKind kind = PassKind::forward;
  bool paired = false;  // a forward pass that receives and sends together with the next pass, a backward one

  bool operator==(const Pass&) const = default;
};

// `micro_batches` are those that pass each chunk: under DualPipe, half of a replica's.
std::vector<Pass> passes_of(const Job& job, int micro_batches, int stage);

}  // namespace hopcast::traces
