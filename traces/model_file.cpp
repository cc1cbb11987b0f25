#include "hopcast/traces/model_file.hpp"

#include <filesystem>

#include <fmt/core.h>

#include "hopcast/traces/hugging_face.hpp"

namespace hopcast::traces {
namespace {

enum class Attention { mha, gqa, mla };
constexpr std::array<std::string_view, 3> kAttentionNames = {"mha", "gqa", "mla"};

void refuse_sparse(const input::Object& file) {
  if (file.count("experts", {0, 1e6}, 0) > 1)
    file.fail("experts", "mixture-of-experts models are not modelled; only dense ones are");
  for (const std::string_view key : {"kv_lora_rank", "q_lora_rank"}) {
    if (file.count(key, {0, 1e6}, 0) > 0) file.fail(key, "latent attention is not modelled; only mha and gqa are");
  }
  if (file.choice<Attention>("attention", kAttentionNames, Attention::gqa) == Attention::mla) {
    file.fail("attention", "latent attention is not modelled; the choices are mha, gqa");
  }
  if (file.count("mtp_layers", {0, 64}, 0) > 0)
    file.fail("mtp_layers", "multi-token prediction is not modelled; use 0");
}

}  // namespace

input::Object model_presets() {
  return input::Object::parse(
#include "models.json.inc"
      , "model presets");
}

input::Object open_model(const std::string& argument, std::vector<std::string>& warnings) {
  const input::Object presets = model_presets();
  if (!input::names_a_file(argument, presets)) return input::look_up(presets, argument, "file or preset", "--model");

  std::error_code ignored;
  std::filesystem::path path = argument;
  if (std::filesystem::is_directory(path, ignored)) path /= "config.json";
  input::Object file = input::Object::load(path);
  if (is_hugging_face_config(file)) file = from_hugging_face(file, warnings);
  if (file.has("name")) return file;
  // Every config.json has the same name, so its folder says more.
  const std::filesystem::path folder = std::filesystem::absolute(path, ignored).lexically_normal().parent_path();
  return file.with_text("name", (path.filename() == "config.json" ? folder.filename() : path.stem()).string(), path);
}

Model read_model(const input::Object& file) {
  file.allow_only({"name",
                   "layers",
                   "hidden",
                   "ffn_hidden",
                   "heads",
                   "kv_heads",
                   "head_dim",
                   "vocab",
                   "gated_mlp",
                   "tied_embeddings",
                   "attention",
                   "biases",
                   "norm",
                   "qk_norm",
                   "learned_positions",
                   "experts",
                   "top_k",
                   "expert_ffn_hidden",
                   "shared_experts",
                   "dense_layers",
                   "node_limit",
                   "q_lora_rank",
                   "kv_lora_rank",
                   "qk_nope_head_dim",
                   "qk_rope_head_dim",
                   "v_head_dim",
                   "mtp_layers"});
  refuse_sparse(file);
  Model model = {
      .name = file.text("name", file.source()),
      .layers = file.count("layers", {1, 4096}),
      .hidden = file.count("hidden", {1, 1 << 18}),
      .ffn_hidden = file.count("ffn_hidden", {1, 1 << 21}),
      .heads = file.count("heads", {1, 4096}),
      .vocab = file.count("vocab", {1, 1 << 24}),
      .gated_mlp = file.flag("gated_mlp", true),
      .tied_embeddings = file.flag("tied_embeddings", false),
      .biases = file.choice<Biases>("biases", kBiasesNames, Biases::none),
      .norm = file.choice<Norm>("norm", kNormNames, Norm::rms),
      .qk_norm = file.flag("qk_norm", false),
      .learned_positions = file.count("learned_positions", {0, 1 << 24}, 0),
  };

  model.kv_heads = file.count("kv_heads", {1, static_cast<double>(model.heads)}, model.heads);
  const auto groups_heads = [&](std::int64_t count) { return model.heads % count == 0; };
  if (!groups_heads(model.kv_heads)) {
    file.fail("kv_heads", fmt::format("{} does not divide the {} heads; {}", model.kv_heads, model.heads,
                                      input::nearest_counts(model.kv_heads, model.heads, groups_heads)));
  }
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
  model.head_dim = file.count("head_dim", {1, 4096}, model.hidden / model.heads);
  return model;
}

}  // namespace hopcast::traces
