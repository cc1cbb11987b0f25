#include "hopcast/traces/model/hugging_face.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace hopcast::traces {
namespace {

struct Spelling {
  std::string_view key;  // of a model file
  input::Names names;    // in a config.json, the commonest first
  bool required = false;
};

std::vector<Spelling> spellings() {
  return {
      {"layers", {"num_hidden_layers", "n_layer", "n_layers", "num_layers"}, true},
      {"hidden", {"hidden_size", "n_embd", "d_model", "n_embed"}, true},
      {"heads", {"num_attention_heads", "n_head", "n_heads"}, true},
      {"vocab", {"vocab_size", "padded_vocab_size"}, true},
      {"ffn_hidden", {"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"}},
      {"kv_heads", {"num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"}},
      {"head_dim", {"head_dim", "kv_channels"}},
      {"tied_embeddings", {"tie_word_embeddings"}},
      {"experts", {"n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts"}},
      {"top_k", {"num_experts_per_tok", "experts_per_token", "moe_topk", "moe_k"}},
      {"expert_ffn_hidden", {"moe_intermediate_size"}},
      {"shared_experts", {"n_shared_experts", "num_shared_experts", "moe_num_shared_experts"}},
      {"shared_ffn_hidden", {"shared_expert_intermediate_size", "shared_intermediate_size"}},
      {"dense_layers", {"first_k_dense_replace", "num_dense_layers"}},
      {"q_lora_rank", {"q_lora_rank"}},
      {"kv_lora_rank", {"kv_lora_rank"}},
      {"qk_nope_head_dim", {"qk_nope_head_dim"}},
      {"qk_rope_head_dim", {"qk_rope_head_dim"}},
      {"v_head_dim", {"v_head_dim"}},
      {"o_lora_rank", {"o_lora_rank"}},
      {"o_groups", {"o_groups"}},
      {"residual_streams", {"hc_mult"}},
      {"mtp_layers", {"num_nextn_predict_layers"}},
  };
}

input::Object copy_first(const input::Object& model, const input::Object& config, const Spelling& spelling) {
  const auto name = std::ranges::find_if(spelling.names, [&](std::string_view key) { return config.has(key); });
  if (name != spelling.names.end()) return model.with(spelling.key, config.text(*name), config.where(*name));
  if (spelling.required) config.fail(spelling.names[0], "this is required of a decoder-only transformer's config.json");
  return model;
}

input::Object with_experts(input::Object model, const input::Object& config) {
  const auto set = [&](std::string_view key, const auto& value, std::string_view from) {
    model = model.with(key, fmt::format("{}", value), config.where(from));
  };
  constexpr input::Range kCounts = {1, 4096};
  if (!model.has("top_k")) config.fail("num_experts_per_tok", "this is required");
  if (config.count("topk_group", kCounts, 1) < config.count("n_group", kCounts, 1))
    set("node_limit", config.count("topk_group", kCounts, 0), "topk_group");
  // Dense layers are counted, and taken to come first.
  for (const std::string_view key : {"decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq"}) {
    const int step = config.count(key, kCounts, 1);
    if (step > 1) set("dense_layers", model.count("layers", kCounts) - model.count("layers", kCounts) / step, key);
  }
  if (config.has("mlp_only_layers")) {
    const std::size_t listed = config.rows("mlp_only_layers", {0, kCounts.high})[0].size();
    if (listed > 0) set("dense_layers", listed, "mlp_only_layers");
  }
  const std::string method =
      config.has_object("quantization_config") ? config.object("quantization_config").text("quant_method", "") : "";
  if (method == "fp8") set("expert_weights", "fp8", "quantization_config");
  if (method == "mxfp4" || config.text("expert_dtype", "") == "fp4")
    set("expert_weights", "fp4", "quantization_config");
  return model;
}

// DeepSeek-V4's layers compress their keys by 4, and then pick some by an index, or by 128, or not at all.
// They are made into one mean layer.
input::Object with_compressed_attention(const input::Object& model, const input::Object& config) {
  constexpr input::Range kWidths = {1, 1 << 16};
  constexpr double kNominalLength = 4096;
  const int layers = model.count("layers", {1, 4096});
  std::vector<double> ratios = config.rows("compress_ratios", {0, 1 << 16})[0];
  ratios.resize(layers);
  const double head = config.count("head_dim", kWidths);
  const double index_head = config.count("index_head_dim", kWidths);
  const double index_queries =
      config.count("index_n_heads", kWidths) *
      (index_head * config.count("q_lora_rank", kWidths) / model.count("hidden", {1, 1 << 18}) + 1);
  double width = 0;
  double span = 0;
  for (const double ratio : ratios) {
    // A compressor has a value and a gate; with a ratio of 4, for two overlapping windows.
    width += ratio == 4 ? 4 * (head + index_head) + index_queries : ratio > 0 ? 2 * head : 0;
    span += config.count("sliding_window", kWidths) + (ratio == 4  ? config.count("index_topk", kWidths)
                                                       : ratio > 0 ? kNominalLength / ratio
                                                                   : 0);
  }
  const std::string origin = config.where("compress_ratios");
  return model.with("compressor_width", fmt::format("{:.0f}", width / layers), origin)
      .with("attention_span", fmt::format("{:.0f}", span / layers), origin);
}

}  // namespace

bool is_hugging_face_config(const input::Object& file) {
  return std::ranges::any_of(input::Names{"model_type", "architectures", "text_config", "num_hidden_layers", "n_layer"},
                             [&](std::string_view key) { return file.has(key); });
}

input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings) {
  const auto warn = [&](const std::string& text) { warnings.push_back(file.source() + ": " + text); };
  const input::Object config = file.has("text_config") ? file.object("text_config").over(file) : file;
  if (file.has("vision_config")) warn("only the language model is counted, not the vision tower");
  if (config.flag("is_encoder_decoder", false))
    config.fail("is_encoder_decoder", "only decoder-only models are modelled");

  const input::Object architectures = input::Object::parse(
#include "architectures.json.inc"
      , "architectures");
  const std::string type = config.text("model_type", "");
  input::Object model =
      architectures.has(type) ? architectures.object(type).from(file.source()) : input::Object(file.source());
  if (!architectures.has(type)) {
    warn(
        fmt::format("model_type '{}' is not known, so it is read as a Llama; check the parameter count, and "
                    "correct it with --set model.KEY=VALUE",
                    input::printable(type)));
  }
  for (const Spelling& spelling : spellings()) model = copy_first(model, config, spelling);
  if (model.has("learned_positions")) {
    model = copy_first(model, config, {"learned_positions", {"n_positions", "max_position_embeddings"}});
  }
  if (!model.has("ffn_hidden") && !model.flag("gated_mlp", true)) {
    const double width = config.number("expansion_ratio", {1, 64}, 4) * model.count("hidden", {1, 1 << 20});
    model = model.with("ffn_hidden", fmt::format("{:.0f}", width), model.where("hidden"));
  }
  if (!model.has("ffn_hidden") && !model.has("experts")) config.fail("intermediate_size", "this is required");
  if (config.flag("multi_query", false) && !config.flag("new_decoder_architecture", false)) {
    model = model.with("kv_heads", "1", config.where("multi_query"));
  }
  if (config.flag("attention_bias", false) && !model.has("biases")) {
    model = model.with("biases", config.flag("mlp_bias", false) ? "all" : "qkv", config.where("attention_bias"));
  }
  if (model.count("experts", {0, 4096}, 0) > 1) model = with_experts(model, config);
  if (config.has("compress_ratios")) return with_compressed_attention(model, config);
  if (config.has("sliding_window") && config.flag("use_sliding_window", true)) {
    warn("sliding_window is not modelled; attention is priced over the whole sequence");
  }
  return model;
}

}  // namespace hopcast::traces
