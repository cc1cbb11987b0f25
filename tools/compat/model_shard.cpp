#include "hopcast/tools/compat/model_shard.hpp"

#include <algorithm>

#include "hopcast/tools/compat/served_sizes.hpp"
#include "hopcast/traces/graph/build.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/graph/passes.hpp"
#include "hopcast/traces/lowering/mixer_kernels.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::traces {
namespace {

LayerGraph split_over(LayerGraph graph, int tp) {
  const Job job = {.seq_len = 1, .tp = tp};
  fuse_matrices(graph);
  shard(graph, job, batch_of(job));
  return graph;
}

LayerGraph plain_layer(const Model& model, FeedForward feed_forward, int tp) {
  return split_over(layer_graph(model, {Mixer::attention, feed_forward}), tp);
}

void add_attention_shape(Shard& result, const LayerGraph& graph) {
  for (const Operation& operation : graph.operations) {
    if (const auto* attention = operation.as<ops::Attention>()) {
      result.heads = attention->heads;
      result.kv_heads = attention->kv_heads;
      result.v_dim = attention->value_dim;
      result.qkv = graph.width(operation.inputs);
      result.context = graph.tensors[operation.outputs[0]].width;
    }
    const auto* linear = operation.as<ops::Linear>();
    if (linear == nullptr || linear->module != ops::Module::mixer) continue;
    const Projection matrix = {graph.width(operation.inputs), graph.width(operation.outputs) / linear->groups};
    if (operation.section == Section::mixer_outputs) {
      result.from_heads.push_back(matrix);
    } else if (linear->split == ops::Split::none) {
      result.latent += matrix.out;
    } else {
      result.to_heads.push_back(matrix);
    }
  }
}

}  // namespace

Shard shard_of(const Model& model, int tp) {
  const LayerGraph dense = plain_layer(model, FeedForward::dense, tp);
  const LayerGraph embedding = split_over(embedding_graph(model), tp);
  const LayerGraph loss = split_over(loss_graph(model), tp);
  Shard result = {.ffn = 1.0 * model.ffn_hidden / tp,
                  .shared_ffn = 1.0 * model.experts.shared_ffn_hidden / tp,
                  .vocab = embedding.operations[0].as<ops::Lookup>()->table_rows,
                  .dense_layer = trained_weights(dense)[kCommon].trained,
                  .sparse_layer = trained_weights(plain_layer(model, FeedForward::experts, tp))[kCommon].trained,
                  .embedding = weights_of(embedding, embedding.operations[0]),
                  .output = matrix_weights(embedding, embedding.operations[0]),
                  .final_norm = weights_of(loss, loss.operations[0])};
  add_attention_shape(result, dense);
  return result;
}

double keys_per_query(const Model& model, int seq_len) {
  return mean_keys({.top_k = model.latents.span}, {.new_tokens = 1.0 * seq_len});
}

double served_bytes(const Model& model, const Job& job, Family family) {
  Job serving = job;
  serving.phase = Workload::prefill;
  LayerGraph graph = layer_graph(model, {Mixer::attention, FeedForward::experts});
  set_precision(graph, model, serving);
  const auto is_of_family = [&](const Operation& each) {
    return family == kRouted ? is_routed(each) : each.as<ops::Linear>() != nullptr;
  };
  return std::ranges::find_if(graph.operations, is_of_family)->as<ops::Linear>()->stored_bytes;
}

sim::Bytes kv_bytes(const Model& model, const Job& job) {
  return sim::Bytes(request_cache(plain_layer(model, FeedForward::none, job.tp), 1).elements * cache_bytes(job));
}

}  // namespace hopcast::traces
