// Softmax attention in all its forms. Latent attention is that of arXiv:2405.04434, section 2.1, and compressed keys
// and the grouped output are those of arXiv:2606.19348.
#include <optional>

#include "hopcast/traces/graph/sublayer_graphs.hpp"

namespace hopcast::traces {
namespace {

KeySpan span_of(const Model& model, Mixer mixer) {
  const MixerTraits traits = traits_of(mixer);
  KeySpan span = {.is_chunk = mixer == Mixer::chunked, .top_k = model.latents.span};
  if (traits.has_window) span.window = model.window.tokens;
  if (traits.picks_keys) span.top_k = model.indexer.top_k;
  if (traits.compresses)
    span.compression = traits.picks_keys ? model.compression.sparse_ratio : model.compression.ratio;
  return span;
}

ops::Attention core_of(const Model& model, LayerType type) {
  const bool has_window = traits_of(type.mixer).has_window;
  const auto own_or = [&](int own, int usual) -> double { return has_window && own > 0 ? own : usual; };
  ops::Attention core = {.heads = own_or(model.window.heads, model.heads),
                         .kv_heads = own_or(model.window.kv_heads, model.kv_heads),
                         .key_dim = own_or(model.window.head_dim, model.head_dim),
                         .span = span_of(model, type.mixer),
                         .latent = model.latents.kv_rank,
                         .latent_rope = model.latents.rope_dim,
                         .shares_cache = type.shares_cache};
  core.value_dim = model.latents.v_dim > 0 ? model.latents.v_dim : core.key_dim;
  if (core.latent > 0) core.kv_heads = core.heads;
  return core;
}

class AttentionBuilder {
 public:
  AttentionBuilder(GraphBuilder& out, const Model& model, LayerType type, TensorId input)
      : out_(out),
        model_(model),
        latents_(model.latents),
        mixer_(type.mixer),
        input_(input),
        core_(core_of(model, type)) {}

  TensorId build() {
    const bool is_low_rank = latents_.kv_rank > 0 || latents_.q_rank > 0;
    is_low_rank ? project_through_latents() : project_directly();
    split_heads();
    add_positions();

    out_.begin(Section::mixer_outputs);
    if (has_indexer()) add_indexer();
    TensorId result = out_.tensor({core_.heads * core_.value_dim, Rows::all, kAnyShards});
    const TensorId statistics = out_.tensor({core_.heads, Rows::all, kAnyShards, sizeof(float), false});
    out_.add(core_, heads(), TensorIds{result, statistics});
    if (gate_) result = out_.gated(*gate_, result);
    return project_output(result);
  }

 private:
  using Kind = GraphBuilder::Kind;

  // A `sparse-shared` layer takes the keys that an earlier one picked.
  bool has_indexer() const { return traits_of(mixer_).picks_keys && mixer_ != Mixer::sparse_shared; }
  // DeepSeek-V4 caches one tensor, which serves as keys and as values.
  bool has_values() const { return latents_.o_rank == 0; }
  Tensor key_shape() const { return {core_.kv_heads * core_.key_dim, Rows::all, core_.kv_heads}; }
  Tensor value_shape() const { return {core_.kv_heads * core_.value_dim, Rows::all, core_.kv_heads}; }

  TensorId to_heads(std::string_view name, TensorId from, const Tensor& shape) {
    const TensorId projected = out_.column(name, from, shape.width, shape.most_shards);
    out_.bias(model_.biases != Biases::none);
    return projected;
  }

  void project_query(std::string_view name, TensorId from) {
    query_ = to_heads(name, from, {core_.heads * core_.key_dim, Rows::all, kAnyShards});
  }

  void project_gate() {
    if (model_.attention_gate == AttentionGate::none) return;
    const double each_head = model_.attention_gate == AttentionGate::element ? core_.value_dim : 1;
    gate_ = out_.column("g_proj", input_, core_.heads * each_head);
  }

  void project_directly() {
    project_query("q_proj", input_);
    project_gate();
    if (core_.shares_cache) {
      key_ = out_.tensor(key_shape());
      value_ = out_.tensor(value_shape());
      return;
    }
    key_ = to_heads("k_proj", input_, key_shape());
    if (!has_values()) return;
    const bool is_one_projection = model_.keys_are_values && !traits_of(mixer_).has_window;
    value_ =
        is_one_projection ? out_.add(ops::View(), {key_}, value_shape()) : to_heads("v_proj", input_, value_shape());
  }

  // A compressor has a value and a gate for each element. With an indexer, it pools two windows that overlap.
  double compressor_width(double dim) const {
    if (!traits_of(mixer_).compresses) return 0;
    return traits_of(mixer_).picks_keys ? 4 * dim : 2 * dim;
  }

  // Every rank works out the narrow latents for its own tokens, and then its own heads from them.
  void project_through_latents() {
    TensorIds narrow;
    const auto add_latent = [&](std::string_view name, double width) {
      if (width > 0) narrow.push_back(out_.replicated(name, input_, width));
    };
    add_latent("q_a_proj", latents_.q_rank);
    const std::size_t kv_place = narrow.size();
    if (latents_.kv_rank > 0) {
      add_latent("kv_a_proj_with_mqa", latents_.kv_rank);
      add_latent("kv_a_proj_with_mqa", latents_.rope_dim);
    } else {
      narrow.push_back(
          out_.replicated("kv_proj", input_, key_shape().width + (has_values() ? value_shape().width : 0)));
      add_latent("compressor.kv_proj", latents_.compressor_width + compressor_width(core_.key_dim));
    }
    const TensorIds normed = out_.elementwise(Kind::latent_norm, narrow, latents_.q_rank + latents_.kv_rank);

    if (latents_.q_rank > 0) query_latent_ = normed[0];
    project_query(query_latent_ ? "q_b_proj" : "q_proj", query_latent_.value_or(input_));
    project_gate();
    if (latents_.kv_rank == 0) {
      key_ = out_.add(ops::View(), {normed[kv_place]}, key_shape());
      if (has_values()) value_ = out_.add(ops::View(), {normed[kv_place]}, value_shape());
      return;
    }
    const TensorId plain_key =
        out_.column("kv_b_proj", normed[kv_place], core_.heads * (core_.key_dim - latents_.rope_dim));
    if (has_values()) value_ = out_.column("kv_b_proj", normed[kv_place], value_shape().width);
    // Every head's key is completed by the same positional part.
    key_ = out_.add(ops::View(), {plain_key, normed.back()}, key_shape());
  }

  TensorIds heads() const { return value_ ? TensorIds{query_, key_, *value_} : TensorIds{query_, key_}; }

  void split_heads() {
    if (core_.shares_cache) return;
    const TensorIds split = out_.elementwise(Kind::split_heads, heads());
    query_ = split[0];
    key_ = split[1];
    if (value_) value_ = split[2];
  }

  void add_positions() {
    const auto apply = [&](Kind kind, double weights) {
      const TensorIds results =
          out_.elementwise(kind, core_.shares_cache ? TensorIds{query_} : TensorIds{query_, key_}, weights);
      query_ = results[0];
      if (!core_.shares_cache) key_ = results[1];
    };
    if (model_.qk_norm) apply(Kind::head_norm, 2 * core_.key_dim);
    if (model_.learned_positions == 0) apply(Kind::rotary, 0);
  }

  void add_indexer() {
    const double count = model_.indexer.heads;
    const double dim = model_.indexer.head_dim;
    const TensorId key = out_.replicated("indexer.wk", input_, std::max(dim, compressor_width(dim)));
    const TensorId head_weights = out_.replicated("indexer.weights_proj", input_, count);
    const TensorId query = out_.replicated("indexer.wq_b", query_latent_.value_or(input_), count * dim);
    out_.add(ops::Index{count, dim, core_.span.compression}, {query, key, head_weights},
             Tensor{1.0 * core_.span.top_k, Rows::all, 1, sizeof(std::int32_t), false});
  }

  TensorId project_output(TensorId result) {
    if (latents_.o_rank > 0) {
      result = out_.add(ops::Linear{ops::Module::mixer, ops::Split::none, 1.0 * latents_.o_groups}, {result},
                        Tensor{1.0 * latents_.o_rank * latents_.o_groups, Rows::all, kAnyShards});
      out_.last().name = "o_a_proj";
    }
    const TensorId branch = out_.row("o_proj", result, model_.hidden);
    out_.bias(model_.biases == Biases::all);
    return branch;
  }

  GraphBuilder& out_;
  const Model& model_;
  const Latents& latents_;
  Mixer mixer_;
  TensorId input_;
  ops::Attention core_;
  TensorId query_ = 0;
  TensorId key_ = 0;
  std::optional<TensorId> value_;
  std::optional<TensorId> gate_;
  std::optional<TensorId> query_latent_;
};

}  // namespace

TensorId add_attention(GraphBuilder& out, const Model& model, LayerType type, TensorId input) {
  return AttentionBuilder(out, model, type, input).build();
}

}  // namespace hopcast::traces
