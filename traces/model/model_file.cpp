#include "hopcast/traces/model/model_file.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/traces/model/layer_pattern.hpp"

namespace hopcast::traces {
namespace {

enum class Attention { mha, gqa, mla };
constexpr std::array<std::string_view, 3> kAttentionNames = {"mha", "gqa", "mla"};

using input::KeyType;

constexpr auto kModelKeysRows = std::to_array<input::FileKey>({
    {"name", KeyType::text, "The name that the output gives the model"},
    {"layers",
     KeyType::count,
     "Layers in the model, not counting those of multi-token prediction (required)",
     {1, kMostLayers}},
    {"hidden", KeyType::count, "The hidden size, which is the width of the residual stream (required)", {1, 1 << 18}},
    {"ffn_hidden", KeyType::count, "The inner width of a dense MLP (required if a layer has one)", {1, 1 << 21}},
    {"vocab", KeyType::count, "Tokens in the vocabulary (required)", {1, 1 << 24}},
    {"gated_mlp", KeyType::flag, "Whether the MLPs have a gate, as in SwiGLU (default true)"},
    {"tied_embeddings", KeyType::flag, "Whether the output layer shares the embedding's weights (default false)"},
    {"biases", KeyType::text, "Which projections have biases (default none)", {}, kBiasesNames},
    {"norm", KeyType::text, "Whether the norms are RMSNorm or LayerNorm (default rms)", {}, kNormNames},
    {"post_norms", KeyType::flag,
     "Whether each half of a layer has a norm on its output as well as on its input (default false)"},
    {"learned_positions",
     KeyType::count,
     "Rows in the table of learned position embeddings (default 0, for rotary embeddings)",
     {0, 1 << 24}},
    {"mixers", KeyType::nested,
     "How each layer mixes its tokens, as a pattern such as `\"sliding*5 "
     "attention\"` (default: attention in every layer)"},
    {"feed_forwards", KeyType::nested,
     "Each layer's MLP, as a pattern of `dense`, `experts` and `none` "
     "(default: experts if the model has any, or else dense)"},
    {"sliding_layers",
     KeyType::count,
     "Sliding window: in place of `mixers`, how many layers have the "
     "window. They are spread evenly among the others (default: all)",
     {0, kMostLayers}},
    {"residual_streams", KeyType::count, "Parallel residual streams, as in hyper-connections (default 1)", {1, 64}},
    {"mtp_layers", KeyType::count, "Extra layers for multi-token prediction (default 0)", {0, 64}},
    {"layer_embedding",
     KeyType::count,
     "The width of an embedding table that gives each layer an input of its own (default 0, for none)",
     {0, 1 << 16}},
    {"attention_bits",
     KeyType::number,
     "Served weights: the mean bits of a weight in attention and the other mixers (default 16)",
     {1, kUnquantisedBits}},
    {"output_bits",
     KeyType::number,
     "Served weights: the mean bits of a weight in the output matrix (default 16)",
     {1, kUnquantisedBits}},
    {"heads", KeyType::count, "Attention: query heads (required if a layer has attention)", {1, 4096}},
    {"kv_heads", KeyType::count, "Attention: key-value heads (default: as many as `heads`)", {1, 4096}},
    {"head_dim", KeyType::count, "Attention: the width of a head (default `hidden / heads`)", {1, 4096}},
    {"attention",
     KeyType::text,
     "Attention: multi-head, grouped-query or latent. The other keys "
     "decide this, and are checked against it if it is given",
     {},
     kAttentionNames},
    {"qk_norm", KeyType::flag, "Attention: whether queries and keys are normalised (default false)"},
    {"attention_gate",
     KeyType::text,
     "Attention: whether its output is gated, for each element or for each head (default none)",
     {},
     kAttentionGateNames},
    {"q_lora_rank",
     KeyType::count,
     "Latent attention: the width that queries are compressed to (default 0, for no compression)",
     {0, 1 << 18}},
    {"kv_lora_rank",
     KeyType::count,
     "Latent attention: the width that keys and values are compressed to. Giving it turns latent attention (MLA) on",
     {0, 1 << 18}},
    {"v_head_dim",
     KeyType::count,
     "Latent attention: the width of a head's values (required with kv_lora_rank)",
     {1, 4096}},
    {"o_lora_rank",
     KeyType::count,
     "Compressed attention: the width that each group of heads is reduced "
     "to in the output projection (default 0, for a plain projection)",
     {0, 1 << 18}},
    {"attention_span",
     KeyType::count,
     "Compressed attention: the most keys that a query attends to, if one "
     "average layer stands in place of `mixers` (default 0, for all)",
     {0, 1 << 24}},
    {"qk_nope_head_dim",
     KeyType::count,
     "Latent attention: the width of the part of a query or key that has no position (required with kv_lora_rank)",
     {1, 4096}},
    {"qk_rope_head_dim",
     KeyType::count,
     "Latent attention: the width of the rotary part of a query or key (required with kv_lora_rank)",
     {0, 4096}},
    {"keys_are_values", KeyType::flag,
     "Attention: whether one projection gives both keys and values, in layers without a window (default false)"},
    {"shared_kv_layers",
     KeyType::count,
     "Attention: how many of the last layers read an earlier layer's KV cache, and keep none of their own (default 0)",
     {0, kMostLayers}},
    {"shared_kv_ffn_hidden",
     KeyType::count,
     "Attention: the inner width of the MLPs in the shared_kv_layers (default ffn_hidden)",
     {1, 1 << 21}},
    {"compressor_width",
     KeyType::count,
     "Compressed attention: the width of the projections that compress and "
     "index the keys, if one average layer stands in place of `mixers`",
     {0, 1 << 18}},
    {"o_groups",
     KeyType::count,
     "Compressed attention: the groups of heads in the output projection (default 1)",
     {1, 4096}},
    {"sliding_window",
     KeyType::count,
     "Sliding window: the tokens that a sliding, chunked or compressed layer attends to in full",
     {0, 1 << 24}},
    {"sliding_heads",
     KeyType::count,
     "Sliding window: query heads of the layers that have a window (default `heads`)",
     {1, 4096}},
    {"sliding_kv_heads",
     KeyType::count,
     "Sliding window: key-value heads of the layers that have a window (default kv_heads)",
     {1, 4096}},
    {"sliding_head_dim",
     KeyType::count,
     "Sliding window: the width of a head in the layers that have a window (default head_dim)",
     {1, 4096}},
    {"index_heads",
     KeyType::count,
     "Sparse attention: heads of the indexer, which scores the earlier tokens for each query",
     {1, 4096}},
    {"index_head_dim", KeyType::count, "Sparse attention: the width of each of the indexer's heads", {1, 4096}},
    {"index_top_k",
     KeyType::count,
     "Sparse attention: how many of the best-scored keys a query attends to",
     {1, 1 << 24}},
    {"compression",
     KeyType::count,
     "Compressed attention: tokens that are merged into each key of a `compressed` layer (default 128)",
     {2, 1 << 16}},
    {"sparse_compression",
     KeyType::count,
     "Compressed attention: tokens that are merged into each key of a `compressed-sparse` layer (default 4)",
     {2, 1 << 16}},
    {"linear_heads",
     KeyType::count,
     "Recurrent layers: heads, each of which carries a state (required if a layer is recurrent)",
     {1, 1 << 18}},
    {"linear_value_dim",
     KeyType::count,
     "Recurrent layers: the width of a head's values (required if a layer is recurrent)",
     {1, 4096}},
    {"linear_key_heads",
     KeyType::count,
     "Recurrent layers: key heads, which Mamba calls groups (default linear_heads)",
     {1, 1 << 18}},
    {"linear_key_dim",
     KeyType::count,
     "Recurrent layers: the width of a key, which Mamba calls the state size (default linear_value_dim)",
     {1, 4096}},
    {"linear_conv", KeyType::count, "Recurrent layers: tokens that the short convolution spans (default 4)", {1, 64}},
    {"linear_gate_rank",
     KeyType::count,
     "Recurrent layers: the rank of Mamba's time step (default `hidden "
     "/ 16`), or of Kimi's output gate (default linear_key_dim)",
     {0, 1 << 18}},
    {"layer_embedding_vocab", KeyType::count, "Rows in the table of layer_embedding (default `vocab`)", {1, 1 << 24}},
    {"experts",
     KeyType::count,
     "Expert layers: routed experts in each layer (default 0, for a dense model)",
     {0, 4096}},
    {"top_k",
     KeyType::count,
     "Expert layers: how many routed experts each token goes to (required with `experts`)",
     {1, 64}},
    {"expert_ffn_hidden",
     KeyType::count,
     "Expert layers: the inner width of one expert (default ffn_hidden)",
     {1, 1 << 21}},
    {"expert_latent",
     KeyType::count,
     "Expert layers: the width that tokens are projected to on their "
     "way to the experts (default: they stay at `hidden`)",
     {0, 1 << 18}},
    {"shared_experts",
     KeyType::count,
     "Expert layers: shared experts, which every token passes through (default 0)",
     {0, 64}},
    {"shared_ffn_hidden",
     KeyType::count,
     "Expert layers: in place of shared_experts, the inner width of all the shared experts together",
     {0, 1 << 27}},
    {"dense_layers",
     KeyType::count,
     "Expert layers: in place of feed_forwards, how many of the "
     "first layers have a dense MLP and no experts (default 0)",
     {0, kMostLayers}},
    {"node_limit",
     KeyType::count,
     "Expert layers: the most nodes that one token is routed to (default 0, for no limit)",
     {0, 4096}},
    {"expert_weights",
     KeyType::text,
     "Served weights: the format of the routed experts (default bf16)",
     {},
     kWeightFormatNames},
    {"expert_bits",
     KeyType::number,
     "Served weights: the mean bits of a weight in the routed experts (default: those of expert_weights)",
     {1, kUnquantisedBits}},
    {"shared_expert_bits",
     KeyType::number,
     "Served weights: the mean bits of a weight in the shared experts (default 16)",
     {1, kUnquantisedBits}},
    {"mlp_bits",
     KeyType::number,
     "Served weights: the mean bits of a weight in the dense MLPs (default 16)",
     {1, kUnquantisedBits}},
    {"rope_base",
     KeyType::number,
     "Only for emitted jobs: the base of the rotary embeddings (default 10000)",
     {1, 1e15}},
    {"rope_share",
     KeyType::number,
     "Only for emitted jobs: the share of each head that rotary embeddings rotate (default 1)",
     {0, 1}},
    {"rope_scaling",
     KeyType::text,
     "Only for emitted jobs: how the rotary embeddings are stretched to a longer context (default none)",
     {},
     kRopeScalingNames},
    {"rope_factor",
     KeyType::number,
     "Only for emitted jobs: the factor by which rope_scaling stretches the context (default 1)",
     {0, 1e9}},
    {"yarn_original_positions",
     KeyType::count,
     "Only for emitted jobs: the length of the context before YaRN stretches it (default 4096)",
     {1, 1e9}},
    {"yarn_mscale", KeyType::number, "Only for emitted jobs: YaRN's `mscale` (default 1)", {0, 100}},
    {"yarn_mscale_all_dim", KeyType::number, "Only for emitted jobs: YaRN's mscale_all_dim (default 0)", {0, 100}},
    {"yarn_truncates", KeyType::flag,
     "Only for emitted jobs: whether YaRN rounds the ends of its ramp to whole dimensions (default true)"},
    {"norm_epsilon", KeyType::number, "Only for emitted jobs: the epsilon of the norms (default 1e-5)", {0, 1}},
    {"activation",
     KeyType::text,
     "Only for emitted jobs: the MLPs' activation. usual (the default) is SiLU with a gate and GELU without, and "
     "clamped-swiglu is that of gpt-oss",
     {},
     kActivationNames},
    {"attention_sinks", KeyType::flag,
     "Only for emitted jobs: whether each head's softmax has a learned sink (default false)"},
    {"output_biases", KeyType::flag,
     "Only for emitted jobs: whether attention's output, the router and the experts have biases (default false)"},
    {"router_score",
     KeyType::text,
     "Only for emitted jobs: how the router scores the experts (default softmax)",
     {},
     kRouterScoreNames},
    {"router_normalises", KeyType::flag,
     "Only for emitted jobs: whether the weights of a token's chosen experts are scaled to sum to one (default true)"},
    {"router_scale",
     KeyType::number,
     "Only for emitted jobs: a factor on the weights of a token's chosen experts (default 1)",
     {0, 1e6}},
    {"router_bias", KeyType::flag,
     "Only for emitted jobs: whether the router has a bias for each expert, to balance the load (default false)"},
    {"router_groups",
     KeyType::count,
     "Only for emitted jobs: the groups that the experts are divided into, of which a token picks node_limit",
     {0, 4096}},
    {"own_code", KeyType::text,
     "Only for emitted jobs: the model_type of a family whose own code may compute something that no key describes"},
});
constexpr input::KeyTable kModelKeys(kModelKeysRows);

bool has_mixer(const Model& model, Mixer mixer) { return std::ranges::count(model.mixers, mixer) > 0; }

// The layers without a window are spread evenly, each as the last of its run.
std::vector<Mixer> interleave_windows(int layers, int sliding) {
  const int global = layers - sliding;
  std::vector<Mixer> mixers;
  for (int layer = 0; layer < layers; ++layer) {
    const bool ends_run = (layer + 1) * global / layers > layer * global / layers;
    mixers.push_back(ends_run ? Mixer::attention : Mixer::sliding);
  }
  return mixers;
}

std::vector<Mixer> read_mixers(const input::Object& file, int layers) {
  std::vector<Mixer> mixers = {Mixer::attention};
  if (file.has("mixers")) {
    if (file.has("sliding_layers")) file.fail("sliding_layers", "`mixers` already says which layers slide; keep one");
    mixers = read_pattern<Mixer>(file, "mixers", kMixerNames, layers);
  } else if (file.has("sliding_layers") || kModelKeys.count(file, "sliding_window", 0) > 0) {
    mixers = interleave_windows(layers, file.count("sliding_layers", {0, 1.0 * layers}, layers));
  }
  mixers = shortest_period(mixers);
  return mixers == std::vector{Mixer::attention} ? std::vector<Mixer>() : mixers;
}

std::vector<FeedForward> read_feed_forwards(const input::Object& file, int layers) {
  if (!file.has("feed_forwards")) return {};
  if (file.has("dense_layers"))
    file.fail("dense_layers", "`feed_forwards` already says which layers are dense; keep one");
  return shortest_period(read_pattern<FeedForward>(file, "feed_forwards", kFeedForwardNames, layers));
}

Experts read_experts(const input::Object& file, const Model& model) {
  const int count = kModelKeys.count(file, "experts", 0);
  const bool are_in_pattern = std::ranges::count(model.feed_forwards, FeedForward::experts) > 0;
  if (count <= 1 && are_in_pattern) file.fail("experts", "some layers have experts, so this must be 2 or more");
  if (count <= 1 || (!model.feed_forwards.empty() && !are_in_pattern)) return {};
  const bool has_own_width = file.has("expert_ffn_hidden") || !file.has("ffn_hidden");
  const int width = kModelKeys.count(file, has_own_width ? "expert_ffn_hidden" : "ffn_hidden");
  return {.count = count,
          .top_k = file.count("top_k", {1, std::min(64.0, 1.0 * count)}),
          .ffn_hidden = width,
          .shared_ffn_hidden =
              kModelKeys.count(file, "shared_ffn_hidden", width * kModelKeys.count(file, "shared_experts", 0)),
          .dense_layers = file.count("dense_layers", {0, model.layers - 1.0}, 0),
          .node_limit = kModelKeys.count(file, "node_limit", 0),
          .weights = file.choice<WeightFormat>("expert_weights", kWeightFormatNames, WeightFormat::bf16),
          .latent = kModelKeys.count(file, "expert_latent", 0)};
}

Latents read_latents(const input::Object& file) {
  const bool is_mla = file.choice<Attention>("attention", kAttentionNames, Attention::gqa) == Attention::mla;
  Latents latents = {.q_rank = kModelKeys.count(file, "q_lora_rank", 0),
                     .kv_rank = kModelKeys.count(file, "kv_lora_rank", 0),
                     .v_dim = kModelKeys.count(file, "v_head_dim", 0),
                     .o_rank = kModelKeys.count(file, "o_lora_rank", 0),
                     .o_groups = kModelKeys.count(file, "o_groups", 1),
                     .compressor_width = kModelKeys.count(file, "compressor_width", 0),
                     .span = kModelKeys.count(file, "attention_span", 0)};
  if (is_mla && latents.kv_rank == 0) file.fail("kv_lora_rank", "this is required with 'mla', and must be 1 or more");
  if (latents.kv_rank == 0) return latents;
  if (!is_mla && file.has("attention")) file.fail("attention", "with a kv_lora_rank this must be 'mla'");
  latents.rope_dim = kModelKeys.count(file, "qk_rope_head_dim");
  latents.v_dim = kModelKeys.count(file, "v_head_dim");
  return latents;
}

// Reads a count of heads that must each serve equally many of `heads`.
int read_grouped_heads(const input::Object& file, std::string_view key, int heads, int fallback) {
  const int count = file.count(key, {1, 1.0 * heads}, fallback);
  const auto groups_heads = [&](std::int64_t each) { return heads % each == 0; };
  if (groups_heads(count)) return count;
  file.fail(key, fmt::format("{} does not divide the {} heads; {}", count, heads,
                             input::nearest_counts(count, heads, groups_heads)));
}

void read_attention(const input::Object& file, Model& model) {
  model.heads = kModelKeys.count(file, "heads");
  model.latents = read_latents(file);
  model.qk_norm = file.flag("qk_norm", false);
  model.attention_gate = file.choice<AttentionGate>("attention_gate", kAttentionGateNames, AttentionGate::none);
  if (model.latents.q_rank + model.latents.kv_rank == 0) {
    model.keys_are_values = file.flag("keys_are_values", false);
    model.shared_cache.layers = file.count("shared_kv_layers", {0, model.layers - 1.0}, 0);
  }
  if (model.shared_cache.layers > 0) model.shared_cache.ffn_hidden = kModelKeys.count(file, "shared_kv_ffn_hidden", 0);
  if (model.latents.kv_rank > 0) {
    model.kv_heads = model.heads;
    model.head_dim = kModelKeys.count(file, "qk_nope_head_dim") + model.latents.rope_dim;
    return;
  }
  model.kv_heads = read_grouped_heads(file, "kv_heads", model.heads, model.heads);
  if (file.text("attention", "") == "mha" && model.kv_heads != model.heads) {
    file.fail("attention",
              fmt::format("{} key-value heads for {} heads is 'gqa', not 'mha'", model.kv_heads, model.heads));
  }
  if (file.text("attention", "") == "gqa" && !file.has("kv_heads"))
    file.fail("kv_heads", "this is required with 'gqa'");
  const auto splits_hidden = [&](std::int64_t count) { return model.hidden % count == 0; };
  if (!file.has("head_dim") && !splits_hidden(model.heads)) {
    file.fail("heads", fmt::format("{} does not divide the hidden size {}; give head_dim, or {}", model.heads,
                                   model.hidden, input::nearest_counts(model.heads, model.hidden, splits_hidden)));
  }
  model.head_dim = kModelKeys.count(file, "head_dim", model.hidden / model.heads);
}

// A shape that is the same as that of the other layers is left at zero, so that it follows theirs.
Window read_window(const input::Object& file, const Model& model) {
  const auto unless_usual = [](int own, int usual) { return own == usual ? 0 : own; };
  const int heads = kModelKeys.count(file, "sliding_heads", model.heads);
  const int tokens = kModelKeys.count(file, "sliding_window");
  if (tokens == 0) file.fail("sliding_window", "some layers have a window, so this must be 1 or more");
  return {.tokens = tokens,
          .heads = unless_usual(heads, model.heads),
          .kv_heads = unless_usual(read_grouped_heads(file, "sliding_kv_heads", heads, model.kv_heads), model.kv_heads),
          .head_dim = unless_usual(kModelKeys.count(file, "sliding_head_dim", model.head_dim), model.head_dim)};
}

Recurrence read_recurrence(const input::Object& file, const Model& model) {
  Recurrence shape;
  if (model.has(&MixerTraits::convolves)) shape.convolution = kModelKeys.count(file, "linear_conv", 4);
  if (!model.has(&MixerTraits::recurs)) return shape;
  shape.heads = kModelKeys.count(file, "linear_heads");
  shape.value_dim = kModelKeys.count(file, "linear_value_dim");
  shape.key_heads = read_grouped_heads(file, "linear_key_heads", shape.heads, shape.heads);
  shape.key_dim = kModelKeys.count(file, "linear_key_dim", shape.value_dim);
  // The defaults are those of each paper.
  if (has_mixer(model, Mixer::kimi_delta)) shape.gate_rank = kModelKeys.count(file, "linear_gate_rank", shape.key_dim);
  if (has_mixer(model, Mixer::mamba)) {
    shape.gate_rank = kModelKeys.count(file, "linear_gate_rank", (model.hidden + 15) / 16);
    if (shape.gate_rank == 0) file.fail("linear_gate_rank", "a mamba layer needs 1 or more");
  }
  return shape;
}

void read_mixer_shapes(const input::Object& file, Model& model) {
  model.recurrence = read_recurrence(file, model);
  if (!model.has(&MixerTraits::attends)) {
    // These then only limit tensor parallelism.
    model.heads = model.kv_heads = model.recurrence.heads > 0 ? model.recurrence.heads : model.hidden;
    model.head_dim = 1;
    return;
  }
  read_attention(file, model);
  if (model.has(&MixerTraits::has_window)) model.window = read_window(file, model);
  if (model.has(&MixerTraits::picks_keys)) {
    model.indexer = {kModelKeys.count(file, "index_heads"), kModelKeys.count(file, "index_head_dim"),
                     kModelKeys.count(file, "index_top_k")};
  }
  if (model.has(&MixerTraits::compresses)) {
    if (model.latents.q_rank == 0 || model.latents.kv_rank > 0)
      file.fail("mixers", "compressed attention needs a q_lora_rank and no kv_lora_rank");
    model.compression = {kModelKeys.count(file, "compression", model.compression.ratio),
                         kModelKeys.count(file, "sparse_compression", model.compression.sparse_ratio)};
  }
}

bool has_dense_mlp(const Model& model) {
  for (int layer = 0; layer < model.layers; ++layer) {
    if (layer_type(model, layer).feed_forward == FeedForward::dense) return true;
  }
  return false;
}

WeightBits read_weight_bits(const input::Object& file) {
  const auto bits = [&](std::string_view key, double fallback) { return kModelKeys.number(file, key, fallback); };
  return {.attention = bits("attention_bits", kUnquantisedBits),
          .mlp = bits("mlp_bits", kUnquantisedBits),
          .shared_experts = bits("shared_expert_bits", kUnquantisedBits),
          .experts = bits("expert_bits", 0),
          .output = bits("output_bits", kUnquantisedBits)};
}

Rope read_rope(const input::Object& file) {
  Rope rope;
  rope.base = kModelKeys.number(file, "rope_base", rope.base);
  rope.share = kModelKeys.number(file, "rope_share", rope.share);
  rope.scaling = file.choice<RopeScaling>("rope_scaling", kRopeScalingNames, rope.scaling);
  if (rope.scaling != RopeScaling::none) rope.factor = kModelKeys.number(file, "rope_factor", rope.factor);
  if (rope.factor == 1 && rope.scaling != RopeScaling::other) rope.scaling = RopeScaling::none;
  if (rope.scaling != RopeScaling::yarn) return rope;
  rope.original_positions = kModelKeys.count(file, "yarn_original_positions", rope.original_positions);
  rope.mscale = kModelKeys.number(file, "yarn_mscale", rope.mscale);
  rope.mscale_all_dim = kModelKeys.number(file, "yarn_mscale_all_dim", rope.mscale_all_dim);
  rope.truncates = file.flag("yarn_truncates", rope.truncates);
  return rope;
}

Arithmetic read_arithmetic(const input::Object& file, const Model& model) {
  Arithmetic arithmetic;
  if (model.learned_positions == 0) arithmetic.rope = read_rope(file);
  arithmetic.norm_epsilon = kModelKeys.number(file, "norm_epsilon", arithmetic.norm_epsilon);
  arithmetic.activation = file.choice<Activation>("activation", kActivationNames, Activation::usual);
  arithmetic.attention_sinks = file.flag("attention_sinks", false);
  arithmetic.output_biases = file.flag("output_biases", false);
  arithmetic.own_code = file.text("own_code", "");
  if (model.experts.count == 0) return arithmetic;
  arithmetic.router = {.score = file.choice<RouterScore>("router_score", kRouterScoreNames, RouterScore::softmax),
                       .normalises = file.flag("router_normalises", true),
                       .scale = kModelKeys.number(file, "router_scale", 1),
                       .has_bias = file.flag("router_bias", false),
                       .groups = model.experts.node_limit > 0 ? kModelKeys.count(file, "router_groups", 0) : 0};
  return arithmetic;
}

}  // namespace

Model read_model(const input::Object& file) {
  file.allow_only(kModelKeys.names());
  Model model = {.name = file.text("name", file.source()), .layers = kModelKeys.count(file, "layers")};
  model.mixers = read_mixers(file, model.layers);
  model.feed_forwards = read_feed_forwards(file, model.layers);
  for (int layer = 0; layer < model.layers; ++layer) {
    const LayerType type = layer_type(model, layer);
    if (type.mixer == Mixer::none && type.feed_forward == FeedForward::none)
      file.fail("feed_forwards", fmt::format("layer {} would have neither a mixer nor an MLP", layer));
  }
  model.experts = read_experts(file, model);
  model.hidden = kModelKeys.count(file, "hidden");
  if (has_dense_mlp(model)) model.ffn_hidden = kModelKeys.count(file, "ffn_hidden");
  read_mixer_shapes(file, model);
  model.vocab = kModelKeys.count(file, "vocab");
  model.gated_mlp = file.flag("gated_mlp", true);
  model.tied_embeddings = file.flag("tied_embeddings", false);
  model.biases = file.choice<Biases>("biases", kBiasesNames, Biases::none);
  model.norm = file.choice<Norm>("norm", kNormNames, Norm::rms);
  model.post_norms = file.flag("post_norms", false);
  model.learned_positions = kModelKeys.count(file, "learned_positions", 0);
  model.residual_streams = kModelKeys.count(file, "residual_streams", 1);
  model.mtp_layers = kModelKeys.count(file, "mtp_layers", 0);
  if (const int width = kModelKeys.count(file, "layer_embedding", 0); width > 0)
    model.layer_embedding = {width, kModelKeys.count(file, "layer_embedding_vocab", model.vocab)};
  model.bits = read_weight_bits(file);
  model.arithmetic = read_arithmetic(file, model);
  return model;
}

std::vector<OptionalKeys> optional_keys(const Model& model) {
  const Latents& latents = model.latents;
  const bool attends = model.has(&MixerTraits::attends);
  const bool has_experts = model.experts.count > 0;
  return {
      {{"heads", "kv_heads", "head_dim", "attention", "qk_norm", "attention_gate", "q_lora_rank", "kv_lora_rank",
        "v_head_dim", "o_lora_rank", "attention_span"},
       attends,
       "a layer with attention"},
      {{"qk_nope_head_dim", "qk_rope_head_dim"}, latents.kv_rank > 0, "kv_lora_rank"},
      {{"keys_are_values", "shared_kv_layers"},
       attends && latents.q_rank + latents.kv_rank == 0,
       "attention that has no latents"},
      {{"shared_kv_ffn_hidden"}, model.shared_cache.layers > 0, "shared_kv_layers"},
      {{"compressor_width"}, latents.q_rank > 0 && latents.kv_rank == 0, "q_lora_rank and no kv_lora_rank"},
      {{"o_groups"}, latents.o_rank > 0, "o_lora_rank"},
      {{"sliding_window", "sliding_heads", "sliding_kv_heads", "sliding_head_dim"},
       model.has(&MixerTraits::has_window),
       "a layer that has a window"},
      {{"index_heads", "index_head_dim", "index_top_k"},
       model.has(&MixerTraits::picks_keys),
       "a layer of sparse attention"},
      {{"compression"}, has_mixer(model, Mixer::compressed), "a compressed layer"},
      {{"sparse_compression"}, has_mixer(model, Mixer::compressed_sparse), "a compressed-sparse layer"},
      {{"linear_heads", "linear_value_dim", "linear_key_heads", "linear_key_dim"},
       model.has(&MixerTraits::recurs),
       "a recurrent layer"},
      {{"linear_conv"}, model.has(&MixerTraits::convolves), "a layer that has a convolution"},
      {{"linear_gate_rank"},
       has_mixer(model, Mixer::mamba) || has_mixer(model, Mixer::kimi_delta),
       "a mamba or kimi-delta layer"},
      {{"layer_embedding_vocab"}, model.layer_embedding.width > 0, "layer_embedding"},
      {{"experts"}, has_experts || model.feed_forwards.empty(), "experts among the feed_forwards"},
      {{"top_k", "expert_ffn_hidden", "expert_latent", "shared_experts", "shared_ffn_hidden", "dense_layers",
        "node_limit", "expert_weights", "expert_bits", "router_score", "router_normalises", "router_scale",
        "router_bias"},
       has_experts,
       "2 or more experts"},
      {{"router_groups"}, model.experts.node_limit > 0, "node_limit"},
      {{"rope_base", "rope_share", "rope_scaling"}, model.learned_positions == 0, "rotary embeddings"},
      {{"rope_factor"}, model.arithmetic.rope.scaling != RopeScaling::none, "rope_scaling"},
      {{"yarn_original_positions", "yarn_mscale", "yarn_mscale_all_dim", "yarn_truncates"},
       model.arithmetic.rope.scaling == RopeScaling::yarn,
       "rope_scaling yarn"},
      {{"shared_expert_bits"}, model.experts.shared_ffn_hidden + model.experts.latent > 0, "shared experts"},
      {{"mlp_bits"}, model.ffn_hidden + model.layer_embedding.width > 0, "a dense layer"},
  };
}

input::KeyTable model_key_table() { return kModelKeys; }

}  // namespace hopcast::traces
