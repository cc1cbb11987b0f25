// The writers of a layer's kernels that release 0.1 offered. Each now writes some sections of the layer's graph, and of
// a model whose layers differ, those of its commonest layer.
#pragma once

#include <memory>

#include "hopcast/tools/compat/model_shard.hpp"
#include "hopcast/traces/lowering/data_parallel_writer.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"
#include "hopcast/traces/lowering/parts.hpp"

namespace hopcast::traces {

// What every part of a job's model is written from.
struct PartContext {
  const Model& model;
  const Job& job;
  TraceBuilder& trace;
  Shard shard = shard_of(model, job.tp);
  ExpertLoad load = expert_load(model, job);
};

class HOPCAST_DEPRECATED("use generate_trace or layer_trace") Sublayers : public LinearWriter {
 public:
  Sublayers(std::string name, const PartContext& context, PassKind kind, bool frozen);

  void norm(bool backward);
  void residual(bool backward);
  void attention_forward();
  // Its two halves: before the core, and from it on.
  void attention_inputs();
  void attention_outputs();
  void attention_backward();
  void mlp_forward(double width);
  void mlp_backward(double width);

  // An expert layer's second half, in the pieces that lie between its exchanges.
  void route_forward();
  // In serving, the two parts of that, without the training framework's bookkeeping.
  void gate_forward();
  void shared_forward();
  void experts_forward(double share = 1);
  void sum();  // the same work either way
  void experts_backward();
  void route_backward();
  // The backward pass dispatches and combines gradients, as the forward one does tokens.
  void exchange(Phase phase, bool beside_compute);
  // The block, if its exchanges run beside all of its compute.
  Block take_beside_exchanges();

 private:
  struct Graphs;

  const Model& model_;
  std::shared_ptr<const Graphs> graphs_;
};

HOPCAST_DEPRECATED("use layer_trace") Block part_block(const PartContext& context, Part part, PassKind kind);
HOPCAST_DEPRECATED("use layer_trace") Block paired_layer_block(const PartContext& context);

class HOPCAST_DEPRECATED("use DataParallelWriter") DataPlane : public DataParallelWriter {
 public:
  DataPlane(const PartContext& context, std::vector<std::vector<Part>> chunks, int gpus_per_node, double deferred);
};

}  // namespace hopcast::traces
