// The attention, MLP and experts of a layer, and the kernels around them.
#pragma once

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

// With a fused attention kernel, selective recomputation in a model with experts or latents means the norms, the
// up-projections and the experts' activation (arXiv:2412.19437, section 3.2.3). Otherwise it means attention's core.
bool recomputes_lightly(const Model& model, const Job& job);

class Sublayers : public LinearWriter {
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
  Linear linear(double in, double out) const { return {job_.tokens(), in, out, job_.precision}; }
  Linear expert_linear(double in, double out, double share = 1) const;
  Linear to_latent() const { return {job_.local_tokens(), 1.0 * model_.hidden, shard_.latent, job_.precision}; }
  Linear router() const {
    return {job_.routed_tokens(), 1.0 * model_.hidden, 1.0 * model_.experts.count, Precision::bf16, 1, false};
  }
  void activation(double elements, bool backward);
  void positions(bool backward);
  void to_heads_forward();
  void core(bool backward);
  void core_kernels(double batch, double seq_len, double split, bool backward);
  void attend_to_cache();
  void score_experts();
  void await_counts();
  void permute(bool at_sender, double share = 1);
  void over_expert_tp(CollectiveOp op, double share = 1);
  void fetch_cold_experts();

  const Model& model_;
  const Job& job_;
  TraceBuilder& trace_;
  const Shard& shard_;
  const ExpertLoad& load_;
};

}  // namespace hopcast::traces
