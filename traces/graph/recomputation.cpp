#include <algorithm>

#include "hopcast/traces/graph/lifetimes.hpp"
#include "hopcast/traces/graph/passes.hpp"

namespace hopcast::traces {
namespace {

void drop_outputs(LayerGraph& graph, const Operation& operation) {
  for (const TensorId output : operation.outputs) graph.tensors[output].is_recomputed = true;
}

// Drops the norms' outputs, latent attention's heads and the experts' activation (arXiv:2412.19437, section 3.2.3).
void drop_cheap_tensors(LayerGraph& graph, const Model& model) {
  using Kind = ops::Elementwise::Kind;
  bool expands_latents = false;
  for (const Operation& operation : graph.operations) {
    const auto* elementwise = operation.as<ops::Elementwise>();
    const bool is_norm = elementwise != nullptr && elementwise->kind == Kind::norm;
    const bool is_expert_activation = elementwise != nullptr && operation.section == Section::experts;
    const bool makes_heads = expands_latents && operation.section == Section::mixer_inputs;
    if (is_norm || is_expert_activation || makes_heads) drop_outputs(graph, operation);
    if (elementwise != nullptr && elementwise->kind == Kind::latent_norm) expands_latents = model.latents.kv_rank > 0;
  }
}

void drop_attention_scores(LayerGraph& graph) {
  for (const Operation& operation : graph.operations) {
    if (operation.as<ops::Attention>() != nullptr) graph.tensors[operation.outputs[1]].is_recomputed = true;
  }
}

// Each dropped tensor is made again just before the backward pass first needs it.
class RerunScheduler {
 public:
  explicit RerunScheduler(LayerGraph& graph) : graph_(graph), is_rerun_(graph.operations.size()) {}

  void run() {
    for (auto operation = graph_.operations.rbegin(); operation != graph_.operations.rend(); ++operation) {
      for (const KeptTensor& kept : kept_by(graph_, *operation)) {
        if (kept.form != KeptTensor::Form::own) remake(kept.tensor, *operation);
      }
      std::ranges::sort(operation->reruns);
    }
  }

 private:
  void remake(TensorId tensor, Operation& needing) {
    if (!graph_.tensors[tensor].is_recomputed) return;
    const auto makes_it = [&](const Operation& each) { return std::ranges::count(each.outputs, tensor) > 0; };
    const auto maker = std::ranges::find_if(graph_.operations, makes_it);
    const int index = static_cast<int>(maker - graph_.operations.begin());
    if (is_rerun_[index]) return;
    is_rerun_[index] = true;
    needing.reruns.push_back(index);
    for (const TensorId input : maker->inputs) remake(input, needing);
  }

  LayerGraph& graph_;
  std::vector<bool> is_rerun_;  // by operation
};

}  // namespace

void recompute(LayerGraph& graph, const Model& model, const Job& job) {
  graph.recomputes_all = job.recompute == Recompute::full;
  if (job.recompute != Recompute::selective) return;
  if (recomputes_lightly(model, job)) {
    drop_cheap_tensors(graph, model);
  } else {
    drop_attention_scores(graph);
  }
  RerunScheduler(graph).run();
}

}  // namespace hopcast::traces
