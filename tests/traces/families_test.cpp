// Hugging Face configs, against transformers and against figures worked by hand.
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/memory.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::traces {
namespace {

using testing::contains;
using testing::near;

struct ReadConfig {
  Model model;
  std::string warnings;
};

ReadConfig read_config(const std::string& members, const Overrides& overrides = std::identity()) {
  std::vector<std::string> warnings;
  ReadConfig result = {read_model(open_model("{" + members + "}", warnings, overrides))};
  for (const std::string& warning : warnings) result.warnings += warning + "\n";
  return result;
}

// Of one request on one of `tp` GPUs.
planner::StageMemory served(const std::string& members, int context = 1, int tp = 1) {
  const Job job = read_job(
      testing::object(fmt::format(R"("phase": "decode", "global_batch": 1, "seq_len": {}, "tp": {})", context, tp)));
  return planner::estimate_memory(read_config(members).model, job, cost_models::Profile::defaults(), tp, {}).stages[0];
}

TEST_CASE("Every family has as many parameters as transformers builds") {
  std::istringstream lines(input::read_file("tests/traces/data/transformers_counts.jsonl", sim::mebibytes(1)));
  std::set<std::string> families;
  for (std::string line; std::getline(lines, line);) {
    const nlohmann::json row = nlohmann::json::parse(line);
    const std::string config = row["config"].dump();
    CAPTURE(config);
    const ReadConfig read = read_config(config.substr(1, config.size() - 2));
    CHECK(parameter_count(read.model) == near(row["parameters"].get<double>(), 0.001));
    CHECK_THAT(read.warnings, !contains("is not known"));
    families.insert(row["family"].get<std::string>());
  }
  CHECK(families.size() >= 99);
}

TEST_CASE("A hybrid model caches only what each kind of layer needs") {
  constexpr double kContext = 131'072;
  struct Case {
    std::string config;
    double cache = 0;  // 16-bit elements
    double state = 0;  // bytes
  };
  // A state is in fp32, and a convolution of 4 keeps 3 tokens in 16 bits. The classes' defaults give the sizes.
  const std::vector<Case> cases = {
      // Every other of 36 layers has a window of 128. Each has keys and values for 8 heads of 64.
      {R"("model_type": "gpt_oss")", 18 * (kContext + 128) * 2 * 8 * 64},
      // 10 of 62 layers are global.
      {R"("model_type": "gemma3_text", "num_hidden_layers": 62, "num_attention_heads": 32, "num_key_value_heads": 16,
          "head_dim": 128, "sliding_window": 1024)",
       (10 * kContext + 52 * 1024) * 2 * 16 * 128},
      // 5 global layers have 2 heads of 512, and 25 sliding ones 4 of 256.
      {R"("model_type": "gemma4_text", "attention_k_eq_v": true, "num_global_key_value_heads": 2)",
       5 * kContext * 2 * 2 * 512 + 25 * 512 * 2 * 4 * 256},
      // Only the first 12 layers have a cache of their own.
      {R"("model_type": "gemma4_text", "num_kv_shared_layers": 18)",
       2 * kContext * 2 * 4 * 512 + 10 * 512 * 2 * 4 * 256},
      // Only the layers after the first 28 have the window.
      {R"("model_type": "qwen2", "use_sliding_window": true, "sliding_window": 4096)",
       (28 * kContext + 4 * 4096) * 2 * 32 * 128},
      {R"("model_type": "llama4_text")", (12 * kContext + 36 * 8192) * 2 * 8 * 128},
      // Keys are 192 wide and values 128. The 39 sliding layers have twice the heads.
      {R"("model_type": "mimo_v2_flash", "sliding_window": 128)", (9 * kContext * 4 + 39 * 128 * 8) * (192 + 128)},
      {R"("model_type": "qwen3_next")", 12 * kContext * 2 * 2 * 256,
       36 * (32 * 128 * 128 * 4.0 + 3 * (2 * 2048 + 4096) * 2)},
      {R"("model_type": "kimi_linear")", 6 * kContext * (512 + 64), 21 * (32 * 128 * 128 * 4.0 + 3 * 3 * 4096 * 2)},
      {R"("model_type": "minimax")", 16 * kContext * 2 * 8 * 128, 16 * 32 * 128 * 128 * 4.0},
      {R"("model_type": "jamba")", 4 * kContext * 2 * 8 * 128, 28 * (8192 * 16 * 4.0 + 3 * 8192 * 2)},
      {R"("model_type": "nemotron_h", "hybrid_override_pattern": "MEM*EM-")", kContext * 2 * 8 * 128,
       3 * (128 * 64 * 128 * 4.0 + 3 * (8192 + 2 * 8 * 128) * 2)},
      // The indexer caches a key of 128 beside the latent.
      {R"("model_type": "deepseek_v32")", 61 * kContext * (512 + 64 + 128)},
      // Layers 0 to 2, 6 and 10 have an indexer.
      {R"("model_type": "glm_moe_dsa", "num_hidden_layers": 12, "index_topk_freq": 4, "index_skip_topk_offset": 3)",
       kContext * (12 * (512 + 64) + 5 * 128)},
      // One tensor of 512 is both key and value. Every layer keeps a window of 128 too.
      {R"("model_type": "deepseek_v4", "num_hidden_layers": 4, "compress_ratios": [0, 4, 128, 4, 0])",
       (4 * 128 + 2 * kContext / 4 + kContext / 128) * 512 + 2 * kContext / 4 * 128}};
  for (const auto& [config, cache, state] : cases) {
    CAPTURE(config);
    const planner::StageMemory memory = served(config, kContext);
    CHECK(memory.kv_cache.count() == near(2 * cache));
    CHECK(memory.recurrent_state.count() == near(state));
  }
  // Four ranks split the state, but each holds one of the two key-value heads.
  const planner::StageMemory split = served(R"("model_type": "qwen3_next")", 1000, 4);
  CHECK(split.kv_cache.count() == near(2 * 12 * 1000 * 2 * 256));
  CHECK(split.recurrent_state.count() == near(cases[7].state / 4));
}

TEST_CASE("Quantised weights take their bits and their scales, but for the modules left out") {
  // Two layers, of which the second has experts. The router, the norms and the two tables stay in 16 bits.
  const std::string shape =
      R"("model_type": "glm4_moe", "num_hidden_layers": 2, "hidden_size": 1024, "vocab_size": 1024,
      "num_attention_heads": 8, "num_key_value_heads": 8, "intermediate_size": 4096, "n_routed_experts": 8,
      "num_experts_per_tok": 2, "moe_intermediate_size": 512, "quantization_config": )";
  constexpr double kSquare = 1024 * 1024;
  const auto bytes = [](double attention, double mlp, double shared, double experts, double output = 16) {
    return kSquare * (8 * attention + 12 * mlp + 1.5 * shared + 12 * experts + 16 + output) / 8 + 2 * (8 + 5) * 1024;
  };
  const std::vector<std::pair<std::string, double>> cases = {
      {"null", bytes(16, 16, 16, 16)},
      {R"({"quant_method": "fp8", "modules_to_not_convert": ["gate", "lm_head"]})", bytes(8, 8, 8, 8)},
      {R"({"quant_method": "fp8", "ignored_layers": ["model.layers.0.self_attn.o_proj"]})", bytes(9, 8, 8, 8)},
      {R"({"quant_method": "FP8"})", bytes(8, 8, 8, 8)},
      {R"({"quant_method": "mxfp4"})", bytes(16, 16, 16, 4.25)},
      {R"({"quant_method": "awq", "bits": 4, "group_size": 32, "modules_to_not_convert": ["self_attn"]})",
       bytes(16, 4.625, 4.625, 4.625)},
      {R"({"quant_method": "gptq", "bits": 8, "group_size": -1, "lm_head": true, "dynamic": {"-:.*shared_expert.*": {}}})",
       bytes(8, 8, 16, 8, 8)},
      {R"({"quant_method": "gptq", "bits": 8, "group_size": -1, "modules_in_block_to_quantize": [["self_attn.q_proj"]]})",
       bytes(14, 16, 16, 16)},
      {R"({"quant_method": "auto-round", "bits": 8, "group_size": -1, "extra_config": {"model.layers.0.mlp": {"bits": 16}}})",
       bytes(8, 16, 8, 8)},
      {R"({"config_groups": {"FP8_DYNAMIC": ["Linear"]}, "ignore": ["lm_head", "re:^(?!.*mlp).*"]})",
       bytes(16, 8, 8, 8)},
      {R"(null, "compression_config": {"config_groups": {"W8A8": ["Linear"]}})", bytes(8, 8, 8, 8, 8)},
      {R"({"quant_method": "bitsandbytes", "load_in_4bit": true})", bytes(4.5, 4.5, 4.5, 4.5)},
      {R"({"quant_method": "compressed-tensors", "ignore": ["lm_head", "re:.*self_attn.*", "re:.*mlp\\.(gate|up|down)_proj"],
           "config_groups": {"a": {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 32}}}})",
       bytes(16, 16, 4.5, 4.5)},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4", "exclude_modules": ["model.layers.0*", "*.shared_experts"]})",
       bytes((16 + 4.5) / 2, 16, 16, 4.5)},
      {R"({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.layers.1.mlp.experts.1.w1": {"quant_algo": "FP8"},
           "model.layers.1.mlp.experts": {"quant_algo": "NVFP4"}, "lm_head": {"quant_algo": "FP8"}}})",
       bytes(16, 16, 16, 4.5, 8)}};
  for (const auto& [config, expected] : cases) {
    CAPTURE(config);
    CHECK(served(shape + config).weights.count() == near(expected));
  }
  CHECK_THAT(read_config(shape + R"({"quant_method": "novel"})").warnings, contains("'novel' is not known"));
  CHECK_THAT(read_config(shape + R"({"config_groups": {"FP8": ["GlmMLP"]}})").warnings, contains("picks none"));
  const std::string but_convolutions = R"("quantization_config": {"quant_method": "fp8", "ignore": ["re:.*conv.*"]})";
  CHECK(read_config(R"("model_type": "qwen3_next", )" + but_convolutions).model.bits.attention == 8);
  CHECK_THROWS_WITH(read_config(shape + R"({"quant_method": "fp8", "ignore": ["re:("]})"),
                    contains("ignore: the pattern 're:(' cannot be read"));

  const testing::TempFolder folder;
  folder.write("config.json", "{" + shape + "null}");
  folder.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})");
  std::vector<std::string> warnings;
  CHECK(read_model(open_model(folder.path(), warnings)).bits.mlp == 8);
}

TEST_CASE("What a config leaves out comes from its class, by name, or from an override") {
  const ReadConfig gemma =
      read_config(R"("model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "hidden_size": 1024})");
  CHECK(gemma.model.vocab == 262'208);
  CHECK_THAT(gemma.warnings, contains("vocab 262208") && !contains("hidden 2304"));
  // Null turns a default off.
  CHECK(read_config(R"("model_type": "mistral")").model.window.tokens == 4096);
  CHECK(read_config(R"("model_type": "mistral", "sliding_window": null)").model.mixers.empty());
  CHECK(read_config(R"("model_type": "qwen2", "sliding_window": 4096)").model.mixers.empty());
  CHECK(read_config(R"("model_type": "mamba2", "time_step_limit": [0.0, Infinity], "x": "a \" NaN")").model.layers ==
        64);
  CHECK_THROWS_WITH(read_config(R"("model_type": "llama", "vocab_size": NaN)"),
                    contains("vocab_size: expected a whole number"));

  const std::string novel =
      R"("model_type": "novel", "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 8)";
  CHECK_THROWS_WITH(read_config(novel), contains("vocab_size (or --set model.vocab=VALUE): this is required"));
  const auto setting = [](const char* key, const char* value) {
    return [=](const input::Object& file) { return file.with(key, value, "--set"); };
  };
  CHECK(read_config(novel, setting("vocab", "10")).model.vocab == 10);
  // Fewer layers keep the pattern.
  CHECK(read_config(R"("model_type": "jamba")", setting("layers", "6")).model.sparse_layers() == 3);
  CHECK(read_config(R"("model_type": "gpt_oss")", setting("sliding_layers", "0")).model.mixers.empty());
}

TEST_CASE("What is not modelled is refused by name, and never read as a Llama") {
  const std::string shape =
      R"("num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 10, )";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "bert")", "'bert' is not modelled: it is an encoder"},
      {R"("model_type": "novel", "mamba_d_state": 16)",
       "mamba_d_state: model_type 'novel' is not known, and this is a sign of state-space"},
      {R"("model_type": "novel", "hidden_act": "relu2")", "hidden_act: model_type 'novel' is not known"},
      {R"("model_type": "novel", "layer_types": ["linear_attention", "full_attention"])",
       "layer_types: layer 0 is of a kind that is not modelled"},
      {R"("model_type": "llama", "layer_types": ["full_attention", "fourier"])",
       "layers of the kind 'fourier' are not modelled"},
      {R"("model_type": "llama", "per_layer_config": {"1": {"head_dim": 8}})",
       "per_layer_config: layers of one kind that differ"}};
  for (const auto& [members, complaint] : cases) CHECK_THROWS_WITH(read_config(shape + members), contains(complaint));
  CHECK_THROWS_WITH(
      read_config(
          R"("model_type": "gemma2", "num_hidden_layers": 3, "layer_types": ["full_attention", "full_attention"])"),
      contains("this lists 2 layers, and the model has 3"));
}

TEST_CASE("Patterns of layers repeat, and windows are interleaved evenly") {
  const auto mixers = [](const std::string& members) {
    const Model model = read_model(testing::object(
        R"("layers": 7, "hidden": 8, "ffn_hidden": 8, "heads": 1, "vocab": 8, "sliding_window": 4, )" + members));
    std::string letters;
    for (int layer = 0; layer < model.layers; ++layer) letters += name_of(layer_type(model, layer).mixer)[0];
    return letters;
  };
  CHECK(mixers(R"("mixers": "sliding*2 attention")") == "ssassas");
  CHECK(mixers(R"("mixers": "none (chunked sliding*2)*2")") == "ncsscss");
  CHECK(mixers(R"("sliding_layers": 5)") == "sssassa");
  CHECK(mixers(R"("sliding_layers": null)") == "sssssss");
  CHECK_THROWS_WITH(mixers(R"("mixers": "slidng")"),
                    contains("mixers: unknown value 'slidng'; did you mean 'sliding'?"));
  CHECK_THROWS_WITH(mixers(R"("mixers": "(sliding")"), contains("never closed"));
  CHECK_THROWS_WITH(mixers(R"("mixers": "((sliding*4096)*4096)*4096")"), contains("over 4096 layers"));
  CHECK_THROWS_WITH(mixers(R"("mixers": "none", "feed_forwards": "dense none")"),
                    contains("layer 1 would have neither"));
}

TEST_CASE("An override gives the model that the same value in the config does") {
  const Overrides wider = [](const input::Object& file) { return file.with("hidden", "1536", "--set"); };
  for (const std::string family : {"gpt2", "jamba", "mamba"}) {
    const std::string type = fmt::format(R"("model_type": "{}")", family);
    CHECK(parameter_count(read_config(type, wider).model) ==
          parameter_count(read_config(type + R"(, "hidden_size": 1536)").model));
  }
}

TEST_CASE("A size that is listed for each layer is read if it is the same for all") {
  const std::string config =
      R"("model_type": "hunyuan_v1_moe", "num_hidden_layers": 2, "num_experts": 8, "moe_topk": )";
  CHECK(read_config(config + "[4, 4]").model.experts.top_k == 4);
  CHECK_THROWS_WITH(read_config(config + "[4, 2]"), contains("moe_topk: only one value for all layers"));
  const Overrides three = [](const input::Object& file) { return file.with("top_k", "3", "--set"); };
  CHECK(read_config(config + "[4, 2]", three).model.experts.top_k == 3);
}

}  // namespace
}  // namespace hopcast::traces
