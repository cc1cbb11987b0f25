#include "hopcast/traces/model/model_file.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/traces/model/layer_pattern.hpp"

namespace hopcast::traces {
namespace {

enum class Attention { mha, gqa, mla };
constexpr std::array<std::string_view, 3> kAttentionNames = {"mha", "gqa", "mla"};

constexpr input::Range kHeads = {1, 4096};
constexpr input::Range kHeadWidths = {1, 4096};
constexpr input::Range kMlpWidths = {1, 1 << 21};
constexpr input::Range kTokenCounts = {1, 1 << 24};

constexpr input::Range or_zero(input::Range range) { return {0, range.high}; }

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
  } else if (file.has("sliding_layers") || file.count("sliding_window", or_zero(kTokenCounts), 0) > 0) {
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
  const int count = file.count("experts", {0, 4096}, 0);
  const bool are_in_pattern = std::ranges::count(model.feed_forwards, FeedForward::experts) > 0;
  if (count <= 1 && are_in_pattern) file.fail("experts", "some layers have experts, so this must be 2 or more");
  if (count <= 1 || (!model.feed_forwards.empty() && !are_in_pattern)) return {};
  const bool has_own_width = file.has("expert_ffn_hidden") || !file.has("ffn_hidden");
  const int width = file.count(has_own_width ? "expert_ffn_hidden" : "ffn_hidden", kMlpWidths);
  return {.count = count,
          .top_k = file.count("top_k", {1, std::min(64.0, 1.0 * count)}),
          .ffn_hidden = width,
          .shared_ffn_hidden =
              file.count("shared_ffn_hidden", {0, 1 << 27}, width * file.count("shared_experts", {0, 64}, 0)),
          .dense_layers = file.count("dense_layers", {0, model.layers - 1.0}, 0),
          .node_limit = file.count("node_limit", {0, 4096}, 0),
          .weights = file.choice<WeightFormat>("expert_weights", kWeightFormatNames, WeightFormat::bf16),
          .latent = file.count("expert_latent", {0, 1 << 18}, 0)};
}

Latents read_latents(const input::Object& file) {
  constexpr input::Range kWidths = {0, 1 << 18};
  const bool is_mla = file.choice<Attention>("attention", kAttentionNames, Attention::gqa) == Attention::mla;
  Latents latents = {
      .q_rank = file.count("q_lora_rank", kWidths, 0),
      .kv_rank = is_mla ? file.count("kv_lora_rank", {1, kWidths.high}) : file.count("kv_lora_rank", kWidths, 0),
      .v_dim = file.count("v_head_dim", kHeadWidths, 0),
      .o_rank = file.count("o_lora_rank", kWidths, 0),
      .o_groups = file.count("o_groups", {1, 4096}, 1),
      .compressor_width = file.count("compressor_width", kWidths, 0),
      .span = file.count("attention_span", or_zero(kTokenCounts), 0)};
  if (latents.kv_rank == 0) return latents;
  if (!is_mla && file.has("attention")) file.fail("attention", "with a kv_lora_rank this must be 'mla'");
  latents.rope_dim = file.count("qk_rope_head_dim", or_zero(kHeadWidths));
  latents.v_dim = file.count("v_head_dim", kHeadWidths);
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
  model.heads = file.count("heads", kHeads);
  model.latents = read_latents(file);
  model.qk_norm = file.flag("qk_norm", false);
  model.attention_gate = file.choice<AttentionGate>("attention_gate", kAttentionGateNames, AttentionGate::none);
  if (model.latents.q_rank + model.latents.kv_rank == 0) {
    model.keys_are_values = file.flag("keys_are_values", false);
    model.shared_cache.layers = file.count("shared_kv_layers", {0, model.layers - 1.0}, 0);
  }
  if (model.shared_cache.layers > 0) model.shared_cache.ffn_hidden = file.count("shared_kv_ffn_hidden", kMlpWidths, 0);
  if (model.latents.kv_rank > 0) {
    model.kv_heads = model.heads;
    model.head_dim = file.count("qk_nope_head_dim", kHeadWidths) + model.latents.rope_dim;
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
  model.head_dim = file.count("head_dim", kHeadWidths, model.hidden / model.heads);
}

// A shape that is the same as that of the other layers is left at zero, so that it follows theirs.
Window read_window(const input::Object& file, const Model& model) {
  const auto unless_usual = [](int own, int usual) { return own == usual ? 0 : own; };
  const int heads = file.count("sliding_heads", kHeads, model.heads);
  return {.tokens = file.count("sliding_window", kTokenCounts),
          .heads = unless_usual(heads, model.heads),
          .kv_heads = unless_usual(read_grouped_heads(file, "sliding_kv_heads", heads, model.kv_heads), model.kv_heads),
          .head_dim = unless_usual(file.count("sliding_head_dim", kHeadWidths, model.head_dim), model.head_dim)};
}

Recurrence read_recurrence(const input::Object& file, const Model& model) {
  Recurrence shape;
  if (model.has(&MixerTraits::convolves)) shape.convolution = file.count("linear_conv", {1, 64}, 4);
  if (!model.has(&MixerTraits::recurs)) return shape;
  shape.heads = file.count("linear_heads", {1, 1 << 18});
  shape.value_dim = file.count("linear_value_dim", kHeadWidths);
  shape.key_heads = read_grouped_heads(file, "linear_key_heads", shape.heads, shape.heads);
  shape.key_dim = file.count("linear_key_dim", kHeadWidths, shape.value_dim);
  // The defaults are those of each paper.
  if (has_mixer(model, Mixer::kimi_delta))
    shape.gate_rank = file.count("linear_gate_rank", {0, 1 << 18}, shape.key_dim);
  if (has_mixer(model, Mixer::mamba))
    shape.gate_rank = file.count("linear_gate_rank", {1, 1 << 18}, (model.hidden + 15) / 16);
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
    model.indexer = {file.count("index_heads", kHeads), file.count("index_head_dim", kHeadWidths),
                     file.count("index_top_k", kTokenCounts)};
  }
  if (model.has(&MixerTraits::compresses)) {
    if (model.latents.q_rank == 0 || model.latents.kv_rank > 0)
      file.fail("mixers", "compressed attention needs a q_lora_rank and no kv_lora_rank");
    model.compression = {file.count("compression", {2, 1 << 16}, model.compression.ratio),
                         file.count("sparse_compression", {2, 1 << 16}, model.compression.sparse_ratio)};
  }
}

bool has_dense_mlp(const Model& model) {
  for (int layer = 0; layer < model.layers; ++layer) {
    if (layer_type(model, layer).feed_forward == FeedForward::dense) return true;
  }
  return false;
}

WeightBits read_weight_bits(const input::Object& file) {
  const auto bits = [&](std::string_view key, double fallback) {
    return file.number(key, {1, kUnquantisedBits}, fallback);
  };
  return {.attention = bits("attention_bits", kUnquantisedBits),
          .mlp = bits("mlp_bits", kUnquantisedBits),
          .shared_experts = bits("shared_expert_bits", kUnquantisedBits),
          .experts = bits("expert_bits", 0),
          .output = bits("output_bits", kUnquantisedBits)};
}

input::Names model_keys() {
  input::Names keys = {"name",
                       "layers",
                       "hidden",
                       "ffn_hidden",
                       "vocab",
                       "gated_mlp",
                       "tied_embeddings",
                       "biases",
                       "norm",
                       "post_norms",
                       "learned_positions",
                       "mixers",
                       "feed_forwards",
                       "sliding_layers",
                       "residual_streams",
                       "mtp_layers",
                       "layer_embedding",
                       "attention_bits",
                       "output_bits"};
  for (const OptionalKeys& group : optional_keys(Model()))
    keys.insert(keys.end(), group.keys.begin(), group.keys.end());
  return keys;
}

}  // namespace

Model read_model(const input::Object& file) {
  file.allow_only(model_keys());
  Model model = {.name = file.text("name", file.source()), .layers = file.count("layers", {1, kMostLayers})};
  model.mixers = read_mixers(file, model.layers);
  model.feed_forwards = read_feed_forwards(file, model.layers);
  for (int layer = 0; layer < model.layers; ++layer) {
    const LayerType type = layer_type(model, layer);
    if (type.mixer == Mixer::none && type.feed_forward == FeedForward::none)
      file.fail("feed_forwards", fmt::format("layer {} would have neither a mixer nor an MLP", layer));
  }
  model.experts = read_experts(file, model);
  model.hidden = file.count("hidden", {1, 1 << 18});
  if (has_dense_mlp(model)) model.ffn_hidden = file.count("ffn_hidden", kMlpWidths);
  read_mixer_shapes(file, model);
  model.vocab = file.count("vocab", kTokenCounts);
  model.gated_mlp = file.flag("gated_mlp", true);
  model.tied_embeddings = file.flag("tied_embeddings", false);
  model.biases = file.choice<Biases>("biases", kBiasesNames, Biases::none);
  model.norm = file.choice<Norm>("norm", kNormNames, Norm::rms);
  model.post_norms = file.flag("post_norms", false);
  model.learned_positions = file.count("learned_positions", or_zero(kTokenCounts), 0);
  model.residual_streams = file.count("residual_streams", {1, 64}, 1);
  model.mtp_layers = file.count("mtp_layers", {0, 64}, 0);
  if (const int width = file.count("layer_embedding", {0, 1 << 16}, 0); width > 0)
    model.layer_embedding = {width, file.count("layer_embedding_vocab", kTokenCounts, model.vocab)};
  model.bits = read_weight_bits(file);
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
        "node_limit", "expert_weights", "expert_bits"},
       has_experts,
       "experts over 1"},
      {{"shared_expert_bits"}, model.experts.shared_ffn_hidden + model.experts.latent > 0, "shared experts"},
      {{"mlp_bits"}, model.ffn_hidden + model.layer_embedding.width > 0, "a dense layer"},
  };
}

std::vector<std::string> approximations(const Model& model) {
  std::vector<std::string> notes;
  const std::string name = input::printable(model.name);
  if (model.latents.compressor_width > 0) {
    notes.push_back(
        fmt::format("{}: compressed attention is approximated by one mean layer whose queries meet up to {} keys, "
                    "without the indexer's scoring; hash-routed layers are routed like the rest",
                    name, model.latents.span));
  }
  if (model.has(&MixerTraits::picks_keys) || model.has(&MixerTraits::compresses)) {
    notes.push_back(
        fmt::format("{}: sparse attention and its indexer are priced as dense kernels of their arithmetic, which no "
                    "measurement has checked",
                    name));
  }
  if (model.has(&MixerTraits::recurs)) {
    notes.push_back(
        fmt::format("{}: its recurrent layers are priced from their arithmetic and memory traffic, which no "
                    "measurement has checked",
                    name));
  }
  if (model.residual_streams > 1) {
    notes.push_back(
        fmt::format("{}: its {} residual streams widen pipeline traffic and activations, but are mixed into one before "
                    "the experts; the mixing is approximated by its memory traffic",
                    name, model.residual_streams));
  }
  return notes;
}

}  // namespace hopcast::traces
