#include "hopcast/traces/hugging_face.hpp"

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
      {"kv_lora_rank", {"kv_lora_rank"}},
  };
}

input::Object copy_first(const input::Object& model, const input::Object& config, const Spelling& spelling) {
  const auto name = std::ranges::find_if(spelling.names, [&](std::string_view key) { return config.has(key); });
  if (name != spelling.names.end()) return model.with(spelling.key, config.text(*name), config.where(*name));
  if (spelling.required) config.fail(spelling.names[0], "this is required of a decoder-only transformer's config.json");
  return model;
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
  if (config.has("sliding_window") && config.flag("use_sliding_window", true)) {
    warn("sliding_window is not modelled; attention is priced over the whole sequence");
  }
  return model;
}

}  // namespace hopcast::traces
