#include "hopcast/traces/model/hugging_face.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "hopcast/input/paste.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/traces/model/config_arithmetic.hpp"
#include "hopcast/traces/model/config_layers.hpp"
#include "hopcast/traces/model/quantization.hpp"

namespace hopcast::traces {
namespace {

constexpr input::Range kAnyCount = {0, 1e9};

// Builds the model file key by key, starting from the defaults of the family's class.
class ShapeReader {
 public:
  // `overridden` has the keys that the user has set, from which other sizes may follow.
  ShapeReader(const Config& config, input::Object overridden)
      : config_(config),
        overridden_(std::move(overridden)),
        model_(config.family().has("model") ? config.family().object("model").from(config.keys().source())
                                            : input::Object(config.keys().source())) {
    const input::Object spellings = config.table("spellings");
    // A product may use any key of the model, so the plain spellings go first.
    for (const bool takes_products : {false, true}) {
      for (const std::string& key : spellings.keys()) {
        const std::string names = spellings.text(key);
        if ((names.find('=') != std::string::npos) == takes_products) spell(key, input::split_words(names));
      }
    }
    if (const std::optional<int> layers = listed_layer_count(config)) set("layers", std::to_string(*layers), "layers");
    apply_switches();
    read_biases();
    read_node_limit();
    read_adjusted_width();
  }

  const input::Object& model() const { return model_; }
  // The keys for which the config is silent, so that the class's default holds.
  const std::vector<std::string>& defaulted() const { return defaulted_; }

 private:
  void set(std::string_view key, const std::string& value, std::string_view config_key) {
    model_ = model_.with(key, value, config_.keys().where(config_key));
  }

  // Such as "mamba_expand*hidden/linear_heads", of numbers, the config's keys and the model's.
  std::optional<std::string> product(const std::string& formula) const {
    double result = 1;
    for (std::size_t begin = 0; begin < formula.size();) {
      const std::size_t end = std::min(formula.find_first_of("*/", begin), formula.size());
      const std::string name = formula.substr(begin, end - begin);
      std::optional<double> factor = input::parse_number(name);
      if (const auto value = config_.find(name)) factor = value->holder.number(value->key, kAnyCount);
      if (!factor && model_.has(name)) factor = model_.number(name, kAnyCount);
      const bool divides = begin > 0 && formula[begin - 1] == '/';
      if (!factor || (divides && *factor == 0)) return std::nullopt;
      result = divides ? result / *factor : result * *factor;
      begin = end + 1;
    }
    return fmt::format("{:.0f}", std::floor(result));
  }

  void spell(const std::string& key, const std::vector<std::string>& names) {
    if (overridden_.has(key)) {
      model_ = model_.with(key, overridden_.text(key), overridden_.where(key));
      return;
    }
    for (const std::string& name : names) {
      if (name.starts_with('=')) {
        if (const std::optional<std::string> value = product(name.substr(1))) return set(key, *value, names[0]);
      } else if (const std::optional<ConfigValue> value = config_.find(name); value && value->common_text() != "auto") {
        model_ = model_.with(key, value->common_text(), value->where());
        return;
      }
    }
    if (names.empty()) return;
    if (model_.has(key) && std::ranges::none_of(names, [&](const std::string& name) { return config_.unsets(name); })) {
      defaulted_.push_back(key);
      return;
    }
    // If the key turns out to be required, the complaint names it as the config would, and says how to supply it.
    model_ = model_.with(key, "null", fmt::format("{} (or --set model.{}=VALUE)", config_.keys().where(names[0]), key));
  }

  void apply_switches() {
    const input::Object switches = config_.table("switches");
    for (const std::string& name : switches.keys()) {
      const std::optional<ConfigValue> value = config_.find(name);
      if (!value || !switches.object(name).has(value->text())) continue;
      const input::Object effects = switches.object(name).object(value->text());
      for (const std::string& key : effects.keys()) {
        const std::string effect = effects.text(key, "null");
        set(key, effect.starts_with('=') ? product(effect.substr(1)).value_or("null") : effect, name);
      }
    }
  }

  void read_biases() {
    const input::Object& keys = config_.keys();
    if (keys.flag("attention_bias", false) && !model_.has("biases"))
      set("biases", keys.flag("mlp_bias", false) ? "all" : "qkv", "attention_bias");
  }

  // A token picks some of the groups of experts, and each group is taken to be a node.
  void read_node_limit() {
    const std::optional<ConfigValue> picked = config_.find("topk_group");
    const std::optional<ConfigValue> groups = config_.find("n_group");
    if (picked && groups && picked->count(kAnyCount) < groups->count(kAnyCount))
      set("node_limit", picked->text(), "topk_group");
  }

  // The config gives the width of an MLP without a gate, and the gated one has as many weights.
  void read_adjusted_width() {
    const std::optional<ConfigValue> adjusts = config_.find("block_auto_adjust_ff_dim");
    if (!adjusts || !adjusts->holder.flag(adjusts->key)) return;
    const input::Object& keys = config_.keys();
    const double width = std::floor(std::floor(2 * model_.number("ffn_hidden", kAnyCount) / 3) *
                                    keys.number("block_ffn_dim_multiplier", {0, 64}, 1));
    const double multiple = keys.count("block_multiple_of", {1, 1 << 16}, 256);
    set("ffn_hidden", fmt::format("{:.0f}", std::ceil(width / multiple) * multiple), adjusts->key);
  }

  const Config& config_;
  input::Object overridden_;
  input::Object model_;
  std::vector<std::string> defaulted_;
};

// An unknown family is read by the usual spellings only if nothing in it suggests another kind of model.
void refuse_signs_of_the_unmodelled(const Config& config) {
  const input::Object& keys = config.keys();
  const auto refuse = [&](std::string_view key, const std::string& sign) {
    keys.fail(key,
              fmt::format("model_type '{}' is not known, and this is a sign of {}; describe it in a model file instead",
                          input::printable(config.type()), sign));
  };
  const input::Object signs = config.table("signs");
  for (const std::string& key : keys.keys()) {
    for (const std::string& part : signs.keys()) {
      if (key.find(part) != std::string::npos && keys.is_set(key)) refuse(key, signs.text(part));
    }
  }
  for (const std::string_view key : {"hidden_act", "hidden_activation", "activation_function", "activation"}) {
    const std::string activation = keys.text(key, "silu");
    if (activation != "silu" && activation != "swish" && activation != "swiglu")
      refuse(key, "an MLP that may have no gate");
  }
}

void check_family(const Config& config, const Warn& warn) {
  const input::Object& keys = config.keys();
  if (keys.flag("is_encoder_decoder", false)) keys.fail("is_encoder_decoder", "only decoder-only models are modelled");
  if (config.family().has("refused"))
    keys.fail("model_type", fmt::format("'{}' is not modelled: {}", config.type(), config.family().text("refused")));
  const input::Object ignored = config.table("left_out");
  for (const std::string& key : ignored.keys()) {
    if (keys.is_set(key)) warn(fmt::format("{} is not modelled: {}", key, ignored.text(key)));
  }
  if (keys.has("word_embed_proj_dim") && keys.text("word_embed_proj_dim") != keys.text("hidden_size", ""))
    keys.fail("word_embed_proj_dim", "an embedding that is narrower than the layers is not modelled");
  if (config.is_known()) return;
  refuse_signs_of_the_unmodelled(config);
  warn(
      fmt::format("model_type '{}' is not known, so it is read as a Llama; check the parameter count, and "
                  "correct it with --set model.KEY=VALUE",
                  input::printable(config.type())));
}

// Small defaults go without saying, but those that size the model are named.
void warn_of_defaults(const input::Object& model, const ShapeReader& shape, const Config& config, const Warn& warn) {
  std::vector<std::string> assumed;
  for (const std::string& key : shape.defaulted()) {
    const bool is_still_default = model.has(key) && model.where(key) == shape.model().where(key);
    if (is_still_default && model.text(key) != "true" && model.text(key) != "false" && key != "dense_layers")
      assumed.push_back(fmt::format("{} {}", key, model.text(key)));
  }
  if (!assumed.empty())
    warn(fmt::format("it leaves out sizes, so those of its class '{}' are assumed: {}", config.type(),
                     fmt::join(assumed, ", ")));
}

}  // namespace

bool is_hugging_face_config(const input::Object& file) {
  return std::ranges::any_of(input::Names{"model_type", "architectures", "text_config", "num_hidden_layers", "n_layer"},
                             [&](std::string_view key) { return file.has(key); });
}

input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings) {
  return from_hugging_face(file, warnings, std::identity());
}

input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings,
                                const Overrides& overrides) {
  const Warn warn = [&](const std::string& text) { warnings.push_back(file.source() + ": " + text); };
  if (file.has("vision_config")) warn("only the language model is counted, not the vision tower");
  if (file.has("audio_config")) warn("only the language model is counted, not the audio tower");
  const Config config(file);
  check_family(config, warn);

  const input::Object overridden = overrides(input::Object());
  const ShapeReader shape(config, overridden);
  input::Object model = with_layer_patterns(overrides(with_arithmetic(shape.model(), config)), config);
  // An override that says which layers are of a kind in another way replaces the config's pattern.
  if (overridden.has("sliding_layers")) model = model.without({"mixers"});
  if (overridden.has("dense_layers")) model = model.without({"feed_forwards"});
  if (overridden.has("feed_forwards")) model = model.without({"dense_layers"});
  model = overrides(model);
  const Model read = read_model(model);
  model = with_quantization(model, read, file, config, warn);
  // A config has keys whether or not they count.
  for (const OptionalKeys& group : optional_keys(read)) {
    if (!group.are_used) model = model.without(group.keys);
  }
  warn_of_defaults(model, shape, config, warn);
  return overrides(model);
}

}  // namespace hopcast::traces
