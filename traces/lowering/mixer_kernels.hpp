// The kernels and traffic of the operations that mix tokens, whose cost depends on each sequence's length.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"

namespace hopcast::traces {

// An operation of a sharded graph, in one pass over a micro-batch.
struct MixerCall {
  const LayerGraph& graph;
  const Operation& operation;
  const Batch& batch;
  bool backward = false;
};

void write_attention(LinearWriter& out, const MixerCall& call);
void write_index(LinearWriter& out, const MixerCall& call);
void write_scan(LinearWriter& out, const MixerCall& call);

// Of an element of the KV cache.
double cache_bytes(const Job& job);

}  // namespace hopcast::traces
