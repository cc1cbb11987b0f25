#include "hopcast/traces/model/model_file.hpp"

#include <filesystem>

#include <fmt/core.h>

#include "hopcast/input/inline_json.hpp"
#include "hopcast/traces/model/hugging_face.hpp"

namespace hopcast::traces {
namespace {

enum class Attention { mha, gqa, mla };
constexpr std::array<std::string_view, 3> kAttentionNames = {"mha", "gqa", "mla"};

Experts read_experts(const input::Object& file, int layers) {
  const int count = file.count("experts", {0, 4096}, 0);
  if (count <= 1) return {};
  const int width = file.count(
      file.has("expert_ffn_hidden") || !file.has("ffn_hidden") ? "expert_ffn_hidden" : "ffn_hidden", {1, 1 << 21});
  return {.count = count,
          .top_k = file.count("top_k", {1, std::min(64.0, 1.0 * count)}),
          .ffn_hidden = width,
          .shared_ffn_hidden =
              file.count("shared_ffn_hidden", {0, 1 << 27}, width * file.count("shared_experts", {0, 64}, 0)),
          .dense_layers = file.count("dense_layers", {0, layers - 1.0}, 0),
          .node_limit = file.count("node_limit", {0, 4096}, 0),
          .weights = file.choice<WeightFormat>("expert_weights", kWeightFormatNames, WeightFormat::bf16)};
}

Latents read_latents(const input::Object& file) {
  constexpr input::Range kWidths = {0, 1 << 18};
  const bool is_mla = file.choice<Attention>("attention", kAttentionNames, Attention::gqa) == Attention::mla;
  Latents latents = {
      .q_rank = file.count("q_lora_rank", kWidths, 0),
      .kv_rank = is_mla ? file.count("kv_lora_rank", {1, kWidths.high}) : file.count("kv_lora_rank", kWidths, 0),
      .o_rank = file.count("o_lora_rank", kWidths, 0),
      .o_groups = file.count("o_groups", {1, 4096}, 1),
      .compressor_width = file.count("compressor_width", kWidths, 0),
      .span = file.count("attention_span", {0, 1 << 24}, 0)};
  if (latents.kv_rank == 0) return latents;
  if (!is_mla && file.has("attention")) file.fail("attention", "with a kv_lora_rank this must be 'mla'");
  latents.rope_dim = file.count("qk_rope_head_dim", {0, 4096});
  latents.v_dim = file.count("v_head_dim", {1, 4096});
  return latents;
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
  if (input::is_inline(argument)) return file.with_text("name", "custom", "--model");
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
                   "mtp_layers",
                   "shared_ffn_hidden",
                   "expert_weights",
                   "o_lora_rank",
                   "o_groups",
                   "compressor_width",
                   "attention_span",
                   "residual_streams"});
  const int layers = file.count("layers", {1, 4096});
  const Experts experts = read_experts(file, layers);
  const bool has_mlp = experts.count == 0 || experts.dense_layers > 0;
  Model model = {
      .name = file.text("name", file.source()),
      .layers = layers,
      .hidden = file.count("hidden", {1, 1 << 18}),
      .ffn_hidden = has_mlp ? file.count("ffn_hidden", {1, 1 << 21}) : 0,
      .heads = file.count("heads", {1, 4096}),
      .vocab = file.count("vocab", {1, 1 << 24}),
      .gated_mlp = file.flag("gated_mlp", true),
      .tied_embeddings = file.flag("tied_embeddings", false),
      .biases = file.choice<Biases>("biases", kBiasesNames, Biases::none),
      .norm = file.choice<Norm>("norm", kNormNames, Norm::rms),
      .qk_norm = file.flag("qk_norm", false),
      .learned_positions = file.count("learned_positions", {0, 1 << 24}, 0),
      .experts = experts,
      .latents = read_latents(file),
      .residual_streams = file.count("residual_streams", {1, 64}, 1),
      .mtp_layers = file.count("mtp_layers", {0, 64}, 0),
  };
  if (model.latents.kv_rank > 0) {
    model.kv_heads = model.heads;
    model.head_dim = file.count("qk_nope_head_dim", {1, 4096}) + model.latents.rope_dim;
    return model;
  }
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

std::vector<std::string> approximations(const Model& model) {
  std::vector<std::string> notes;
  const std::string name = input::printable(model.name);
  if (model.latents.compressor_width > 0) {
    notes.push_back(
        fmt::format("{}: compressed attention is approximated by one mean layer whose queries meet up to {} keys, "
                    "without the indexer's scoring; hash-routed layers are routed like the rest",
                    name, model.latents.span));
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
