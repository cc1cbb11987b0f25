#include "hopcast/traces/model/quantization.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/traces/graph/build.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/model/module_names.hpp"

namespace hopcast::traces {
namespace {

// Each pattern may be tried on every layer, so these limit their count times the layers.
constexpr std::size_t kMostPatternTrials = 1'000'000;
constexpr std::size_t kMostRegexTrials = 10'000;
constexpr input::Range kBitCounts = {1, kUnquantisedBits};

struct StoredAs {
  double bits = kUnquantisedBits;            // with the scales
  WeightFormat format = WeightFormat::bf16;  // integers are widened before they are multiplied
};

// A block of 128 x 128 shares a scale, which is too little to count.
constexpr StoredAs kFp8 = {8, WeightFormat::fp8};
constexpr StoredAs kMxFp4 = {8 * weight_bytes(WeightFormat::fp4), WeightFormat::fp4};

// Each group of integers has a 16-bit scale, and perhaps a zero point as narrow as they are.
StoredAs integers(double bits, double group, bool has_zero_point) {
  return {group > 0 ? std::min(kUnquantisedBits, bits + (16 + (has_zero_point ? bits : 0)) / group) : bits};
}

// Each group of floats has an 8-bit scale.
StoredAs floats(double bits, double group) {
  if (bits > 8) return {};
  return {group > 0 ? bits + 8 / group : bits, bits > 4 ? WeightFormat::fp8 : WeightFormat::fp4};
}

double group_size(const input::Object& keys, int usual) { return keys.count("group_size", {-1, 1 << 20}, usual); }

// As NVIDIA's Model Optimizer and the presets of compressed-tensors name them.
StoredAs by_name(const std::string& name, const input::Object& keys, std::string_view key) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  if (has("NVFP4")) return floats(4, group_size(keys, 16));
  if (has("MXFP4")) return kMxFp4;
  if (has("MXFP8")) return floats(8, 32);
  if (has("INT4") || has("W4A")) return integers(4, group_size(keys, 128), false);
  if (has("FP8")) return kFp8;
  if (has("INT8") || has("W8A")) return {8};
  keys.fail(key, fmt::format("the format '{}' is not known", input::printable(name)));
}

StoredAs by_algorithm(const input::Object& keys) { return by_name(keys.text("quant_algo"), keys, "quant_algo"); }

// As compressed-tensors describes them.
StoredAs by_description(const input::Object& weights) {
  const double bits = weights.number("num_bits", kBitCounts);
  const bool is_grouped = bits < 8 && weights.text("strategy", "group").ends_with("group");
  if (weights.text("type", "int") == "float") return floats(bits, group_size(weights, is_grouped ? 16 : 0));
  return integers(bits, group_size(weights, is_grouped ? 128 : 0), !weights.flag("symmetric", true));
}

// How each matrix is stored: by the last rule that picks it, or else as most are.
class Scheme {
 public:
  Scheme(const input::Object& keys, int layers, const Warn& warn)
      : most_patterns_(kMostPatternTrials / layers), most_regexes_(kMostRegexTrials / layers) {
    std::string method = keys.text("quant_method", "");
    std::ranges::transform(method, method.begin(), [](unsigned char letter) { return std::tolower(letter); });
    if (method == "fp8" || method == "fbgemm_fp8") layers_ = experts_ = kFp8;
    if (keys.is_set("quantized_layers")) {
      // The list is complete, and any list of exceptions only repeats what it leaves out.
      const input::Object listed = keys.object("quantized_layers");
      for (const std::string& name : listed.keys()) add(name, {listed, name}, by_algorithm(listed.object(name)));
      return;
    }
    if (keys.is_set("config_groups")) {
      read_groups(keys.object("config_groups"));
    } else if (keys.has("quant_algo")) {
      layers_ = experts_ = by_algorithm(keys);
    } else if (method == "mxfp4") {
      experts_ = kMxFp4;
    } else if (method == "awq" || method == "gptq" || method == "auto-round") {
      read_integer_method(keys);
    } else if (method == "bitsandbytes" || keys.has("load_in_4bit")) {
      layers_ = experts_ = bits_and_bytes(keys);
    } else if (layers_.bits == kUnquantisedBits) {
      is_known_ = false;
      warn(
          fmt::format("the quant_method '{}' is not known, so its weights are counted in 16 bits; "
                      "--set model.mlp_bits=N and its like correct that",
                      input::printable(method)));
    }
    for (const char* key :
         {"modules_to_not_convert", "ignored_layers", "ignore", "exclude_modules", "llm_int8_skip_modules"}) {
      if (!keys.has(key)) continue;
      for (const std::string& name : keys.texts(key)) add(name, {keys, key}, {});
    }
  }

  bool is_known() const { return is_known_; }
  void store_experts_as(StoredAs stored) { experts_ = stored; }

  struct Exception {
    ModulePattern pattern;
    StoredAs stored;
  };

  // From the last.
  std::vector<const Exception*> exceptions_in(const std::string& layer_prefix) const {
    std::vector<const Exception*> found;
    for (auto each = exceptions_.rbegin(); each != exceptions_.rend(); ++each) {
      if (each->pattern.may_match_layer(layer_prefix)) found.push_back(&*each);
    }
    return found;
  }

  StoredAs of(ops::Module module, const std::vector<std::string>& names,
              const std::vector<const Exception*>& exceptions) const {
    for (const Exception* exception : exceptions) {
      if (exception->pattern.picks(names)) return exception->stored;
    }
    if (module == ops::Module::output) return output_;
    return module == ops::Module::routed_experts ? experts_ : layers_;
  }

 private:
  void add(const std::string& pattern, const ConfigValue& place, StoredAs stored) {
    if (!names_no_later_expert(pattern)) return;
    if (pattern.starts_with("re:")) ++regexes_;
    if (exceptions_.size() >= most_patterns_ || regexes_ > most_regexes_)
      place.fail(
          fmt::format("for so many layers the limit is {} names of modules, of which {} may be regular expressions",
                      most_patterns_, most_regexes_));
    exceptions_.push_back({ModulePattern(pattern, place), stored});
  }

  void read_groups(const input::Object& groups) {
    for (const std::string& name : groups.keys()) {
      // The name of a preset stands for a whole description, and has only a list of targets.
      if (!groups.has_object(name)) {
        add_targets({groups, name}, by_name(name, groups, name));
        continue;
      }
      const input::Object group = groups.object(name);
      if (group.has("weights")) add_targets({group, "targets"}, by_description(group.object("weights")));
    }
  }

  void add_targets(const ConfigValue& targets, StoredAs stored) {
    for (const std::string& target :
         targets.holder.has(targets.key) ? targets.texts() : std::vector<std::string>{"Linear"}) {
      if (target == "Linear") {
        layers_ = experts_ = output_ = stored;
      } else {
        add(target, targets, stored);
      }
    }
  }

  // GPTQ may list the only modules of a layer that it quantises, in groups.
  void keep_only_listed(const input::Object& keys) {
    constexpr std::string_view kKey = "modules_in_block_to_quantize";
    if (!keys.is_set(kKey)) return;
    const StoredAs stored = std::exchange(layers_, {});
    experts_ = {};
    const nlohmann::json names = nlohmann::json::parse(keys.dump())[kKey].flatten();
    for (const nlohmann::json& name : names) {
      if (!name.is_string()) keys.fail(kKey, "expected lists of names");
      add(name, {keys, std::string(kKey)}, stored);
    }
  }

  // AutoRound gives some modules a format of their own.
  void read_own_formats(const input::Object& keys, double bits, int group) {
    if (!keys.has_object("extra_config")) return;
    const input::Object modules = keys.object("extra_config");
    for (const std::string& name : modules.keys()) {
      const input::Object own = modules.object(name);
      const double own_bits = std::min(kUnquantisedBits, own.number("bits", {1, 32}, bits));
      add(name, {modules, name}, integers(own_bits, group_size(own, group), true));
    }
  }

  void read_integer_method(const input::Object& keys) {
    const double bits = keys.number(keys.has("w_bit") ? "w_bit" : "bits", kBitCounts, 4);
    const double group = group_size(keys, 128);
    layers_ = experts_ = integers(bits, group, true);
    if (keys.flag("lm_head", false)) output_ = layers_;
    keep_only_listed(keys);
    read_own_formats(keys, bits, static_cast<int>(group));
    if (!keys.has_object("dynamic")) return;
    // GPTQModel's exceptions are regular expressions, marked "-:" to leave a module out or "+:" to change it.
    const input::Object changes = keys.object("dynamic");
    for (const std::string& key : changes.keys()) {
      const bool is_marked = key.starts_with("-:") || key.starts_with("+:");
      StoredAs stored;
      if (!key.starts_with("-:")) {
        const input::Object change = changes.object(key);
        stored = integers(change.number("bits", kBitCounts, bits), group_size(change, static_cast<int>(group)), true);
      }
      add("re:" + key.substr(is_marked ? 2 : 0), {changes, key}, stored);
    }
  }

  // Each 64 weights have an fp32 scale, or with double quantization one of 8 bits (arXiv:2305.14314, section 3).
  static StoredAs bits_and_bytes(const input::Object& keys) {
    if (!keys.flag("load_in_4bit", false)) return {8};
    return {4 + (keys.flag("bnb_4bit_use_double_quant", false) ? 8.0 : 32.0) / 64};
  }

  std::size_t most_patterns_;
  std::size_t most_regexes_;
  StoredAs layers_;
  StoredAs experts_;
  StoredAs output_;
  std::vector<Exception> exceptions_;
  std::size_t regexes_ = 0;
  bool is_known_ = true;
};

struct MeanBits {
  double weights = 0;
  double bits = 0;
  WeightFormat format = WeightFormat::bf16;  // of any that are narrow

  void add(double count, StoredAs stored) {
    weights += count;
    bits += count * stored.bits;
    if (stored.format != WeightFormat::bf16) format = stored.format;
  }
  double mean() const { return std::round(1000 * bits / weights) / 1000; }
};

std::map<ops::Module, MeanBits> bits_by_module(const Model& model, const Config& config, const Scheme& scheme) {
  std::map<ops::Module, MeanBits> means;
  for (int layer = 0; layer < model.layers; ++layer) {
    const LayerType type = layer_type(model, layer);
    const LayerGraph graph = layer_graph(model, type);
    const auto exceptions = scheme.exceptions_in(fmt::format("layers.{}.", layer));
    for (const Operation& operation : graph.operations) {
      const auto* linear = operation.as<ops::Linear>();
      if (linear == nullptr || !linear->is_in_layer()) continue;
      const auto names =
          exceptions.empty() ? std::vector<std::string>() : module_names(config, layer, type.mixer, operation);
      means[linear->module].add(weights_of(graph, operation), scheme.of(linear->module, names, exceptions));
    }
  }
  if (!model.tied_embeddings)
    means[ops::Module::output].add(
        1, scheme.of(ops::Module::output, {"lm_head", "head"}, scheme.exceptions_in("lm_head")));
  return means;
}

}  // namespace

input::Object with_quantization(input::Object file, const Model& model, const input::Object& whole,
                                const Config& config, const Warn& warn) {
  // Early checkpoints of compressed-tensors have a key of their own.
  const std::string_view key = whole.has("compression_config") && !whole.has("quantization_config")
                                   ? "compression_config"
                                   : "quantization_config";
  const input::Object& holder = config.keys().has(key) ? config.keys() : whole;
  if (!holder.is_set(key)) return file;
  const input::Object keys = holder.object(key);
  Scheme scheme(keys, model.layers, warn);
  if (config.keys().text("expert_dtype", keys.text("expert_dtype", "")) == "fp4") scheme.store_experts_as(kMxFp4);
  if (keys.has("kv_cache_scheme") || keys.has("kv_cache_quant_algo"))
    warn("the checkpoint has scales for an 8-bit KV cache, which counts only with --kv-dtype fp8");

  const std::map<ops::Module, std::string_view> key_of = {{ops::Module::mixer, "attention_bits"},
                                                          {ops::Module::mlp, "mlp_bits"},
                                                          {ops::Module::shared_experts, "shared_expert_bits"},
                                                          {ops::Module::routed_experts, "expert_bits"},
                                                          {ops::Module::output, "output_bits"}};
  const std::map<ops::Module, MeanBits> means = bits_by_module(model, config, scheme);
  const auto is_narrow = [](const auto& entry) { return entry.second.mean() < kUnquantisedBits; };
  if (scheme.is_known() && std::ranges::none_of(means, is_narrow)) {
    warn(
        fmt::format("its {} picks none of the model's matrices as hopcast names them, so they are counted in 16 bits; "
                    "--set model.mlp_bits=N and its like correct that",
                    key));
  }
  for (const auto& [module, bits] : means) {
    double implied = kUnquantisedBits;
    if (module == ops::Module::routed_experts) {
      if (file.has("expert_weights")) continue;
      file = file.with_text("expert_weights", name_of(bits.format), holder.where(key));
      implied = 8 * weight_bytes(bits.format);
    }
    if (bits.mean() != implied) file = file.with(key_of.at(module), fmt::format("{}", bits.mean()), holder.where(key));
  }
  return file;
}

bool names_no_later_expert(std::string_view key) {
  constexpr std::string_view kExperts = ".experts.";
  const std::size_t place = key.find(kExperts);
  if (place == std::string_view::npos || place + kExperts.size() == key.size()) return true;
  const char digit = key[place + kExperts.size()];
  return digit < '1' || digit > '9';
}

}  // namespace hopcast::traces
