#include "hopcast/traces/graph/build.hpp"

#include "hopcast/traces/graph/sublayer_graphs.hpp"

namespace hopcast::traces {
namespace {

TensorId add_mixer(GraphBuilder& out, const Model& model, LayerType type, TensorId input) {
  switch (type.mixer) {
    case Mixer::none:
      break;
    case Mixer::attention:
    case Mixer::sliding:
    case Mixer::chunked:
    case Mixer::sparse:
    case Mixer::sparse_shared:
    case Mixer::compressed:
    case Mixer::compressed_sparse:
      return add_attention(out, model, type, input);
    case Mixer::mamba:
      return add_mamba(out, model, input);
    case Mixer::mamba2:
      return add_mamba2(out, model, input);
    case Mixer::attention_and_mamba2:
      return out.add(ops::View(), {add_attention(out, model, type, input), add_mamba2(out, model, input)},
                     out.shape(input));
    case Mixer::delta:
      return add_delta_net(out, model, input);
    case Mixer::kimi_delta:
      return add_kimi_delta_net(out, model, input);
    case Mixer::lightning:
      return add_lightning_attention(out, model, input);
    case Mixer::convolution:
      return add_short_convolution(out, model, input);
  }
  return input;
}

TensorId add_feed_forward(GraphBuilder& out, const Model& model, LayerType type, TensorId input) {
  if (type.feed_forward == FeedForward::experts) return add_experts(out, model, input);
  const bool has_own_width = type.shares_cache && model.shared_cache.ffn_hidden > 0;
  return add_dense_mlp(out, model, has_own_width ? model.shared_cache.ffn_hidden : model.ffn_hidden, input);
}

// The stream gates the layer's own embedding of each token, which is then added to it.
void add_layer_embedding(GraphBuilder& out, const Model& model, TensorId stream) {
  const double width = model.layer_embedding.width;
  const TensorId gate = out.replicated("per_layer_input_gate", stream, width);
  const TensorId gated = out.gated(gate, out.tensor({width}));
  out.residual(stream, out.replicated("per_layer_projection", gated, model.hidden));
}

TensorId add_lookup(GraphBuilder& out, const Model& model) {
  const TensorId embedded = out.add(ops::Lookup{1.0 * model.vocab}, {}, Tensor{1.0 * model.hidden});
  out.last().fixed_weights = 1.0 * model.learned_positions * model.hidden;
  return embedded;
}

void add_loss(GraphBuilder& out, const Model& model, TensorId stream, bool shares_weights) {
  const TensorId logits = out.add(ops::Linear{ops::Module::output, ops::Split::column}, {out.norm(stream)},
                                  Tensor{1.0 * model.vocab, Rows::predicted, kAnyShards});
  out.last().name = "lm_head";
  out.last().shares_weights = shares_weights;
  out.add(ops::Loss(), {logits}, TensorIds());
}

}  // namespace

LayerGraph embedding_graph(const Model& model) {
  GraphBuilder out(model);
  out.begin(Section::mlp, ops::Module::embedding);
  const TensorId embedded = add_lookup(out, model);
  if (model.layer_embedding.width > 0) {
    const double all_layers = 1.0 * model.layers * model.layer_embedding.width;
    out.add(ops::Lookup{1.0 * model.layer_embedding.vocab}, {}, Tensor{all_layers});
    out.replicated("per_layer_model_projection", embedded, all_layers);
  }
  return out.take();
}

LayerGraph layer_graph(const Model& model, LayerType type) {
  GraphBuilder out(model);
  TensorId stream = LayerGraph::kInput;
  if (type.mixer != Mixer::none) {
    out.begin(Section::mixer_inputs, ops::Module::mixer);
    stream = out.residual(stream, add_mixer(out, model, type, out.norm(stream)));
  }
  if (type.feed_forward != FeedForward::none) {
    out.begin(Section::norm);
    const TensorId branch = add_feed_forward(out, model, type, out.norm(stream));
    out.begin(Section::residual);
    stream = out.residual(stream, branch);
  }
  out.begin(Section::residual, ops::Module::mlp);
  if (model.layer_embedding.width > 0) add_layer_embedding(out, model, stream);
  return out.take();
}

// arXiv:2412.19437, section 2.2.
LayerGraph prediction_graph(const Model& model) {
  GraphBuilder out(model);
  out.begin(Section::mlp, ops::Module::embedding);
  const TensorId next_tokens = add_lookup(out, model);
  out.last().shares_weights = true;
  const TensorIds normed = {out.norm(next_tokens), out.norm(LayerGraph::kInput)};
  const TensorId joined = out.column("eh_proj", out.add(ops::View(), normed, Tensor{2.0 * model.hidden}), model.hidden);
  add_loss(out, model, out.add(ops::View(), {joined}, Tensor{1.0 * model.hidden}), true);
  return out.take();
}

LayerGraph loss_graph(const Model& model) {
  GraphBuilder out(model);
  add_loss(out, model, LayerGraph::kInput, model.tied_embeddings);
  return out.take();
}

}  // namespace hopcast::traces
