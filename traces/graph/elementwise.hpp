// The memory traffic of the operations between a layer's matrices.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"

namespace hopcast::traces {

// For each element of an operation's outputs.
struct ElementCost {
  struct Pass {
    double bytes = 0;  // read and written
    int kernels = 1;
  };

  Pass forward;
  Pass backward;
  bool keeps_inputs = true;
  double kept_bytes = 0;  // of tensors of its own, for the backward pass
};

ElementCost cost_of(const ops::Elementwise& action);
ElementCost cost_of(const ops::Residual& action);
// For each logit.
ElementCost cost_of(const ops::TopK& action);

// The same forward and backward.
MemoryBound permute_kernel(const LayerGraph& graph, const Operation& permute);

}  // namespace hopcast::traces
