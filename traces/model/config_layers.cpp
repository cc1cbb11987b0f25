#include "hopcast/traces/model/config_layers.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "hopcast/traces/model/layer_pattern.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {
namespace {

// A list of kinds, with hopcast's name for each.
struct KindList {
  ConfigValue value;
  std::vector<std::string> kinds;
};

// Some families write a letter for each layer. A lone number is a period instead.
std::vector<std::string> items_of(const ConfigValue& value) {
  std::vector<std::string> items = value.texts();
  if (items.size() != 1 || items[0].empty()) return items;
  const std::string only = items[0];
  if (std::isdigit(static_cast<unsigned char>(only[0])) != 0) return {};
  if (std::islower(static_cast<unsigned char>(only[0])) != 0) return items;
  items.clear();
  for (const char letter : only) items.emplace_back(1, letter);
  return items;
}

std::optional<KindList> find_list(const Config& config, std::string_view table) {
  const input::Object lists = config.table(table);
  for (const std::string& key : lists.keys()) {
    const std::optional<ConfigValue> value = config.find(key);
    if (!value) continue;
    const input::Object names = lists.has_object(key) ? lists.object(key) : config.table(lists.text(key));
    KindList list = {*value};
    for (const std::string& item : items_of(*value)) {
      if (!names.has(item))
        value->fail(fmt::format("layers of the kind '{}' are not modelled", input::printable(item)));
      list.kinds.push_back(names.text(item));
    }
    if (!list.kinds.empty()) return list;
  }
  return std::nullopt;
}

template <class Enum, std::size_t N>
std::optional<Enum> named(const std::array<std::string_view, N>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

class PatternReader {
 public:
  PatternReader(const input::Object& model, const Config& config)
      : config_(config),
        layers_(model.count("layers", {1, kMostLayers})),
        // The list of a config whose layers are overridden is cut short or repeated.
        stated_layers_(config.find("num_hidden_layers") ? config.find("num_hidden_layers")->count({1, kMostLayers})
                                                        : 1),
        hybrid_(config.family().choice<Mixer>("hybrid", kMixerNames, Mixer::sliding)),
        has_blocks_(config.family().flag("blocks", false)),
        has_experts_(model.count("experts", {0, 4096}, 0) > 1),
        mixers_(layers_, model.has("sliding_window") ? Mixer::sliding : Mixer::attention),
        feed_forwards_(layers_, FeedForward::experts) {
    if (model.has("mixers")) mixers_ = read_pattern<Mixer>(model, "mixers", kMixerNames, layers_);
    if (model.has("feed_forwards"))
      feed_forwards_ = read_pattern<FeedForward>(model, "feed_forwards", kFeedForwardNames, layers_);
    read_mixers();
    if (has_experts_ && !has_blocks_) read_feed_forwards(model.count("dense_layers", {0, kMostLayers}, 0));
    if (!has_experts_) std::ranges::replace(feed_forwards_, FeedForward::experts, FeedForward::dense);
    if (config.family().flag("ends_with_attention", false)) mixers_.back() = Mixer::attention;
    if (model.count("sliding_window", {0, 1e9}, 0) == 0) {
      for (const Mixer windowed : {Mixer::sliding, Mixer::chunked})
        std::ranges::replace(mixers_, windowed, Mixer::attention);
    }
  }

  const std::vector<Mixer>& mixers() const { return mixers_; }
  const std::vector<FeedForward>& feed_forwards() const { return feed_forwards_; }

 private:
  const std::string& kind_at(const KindList& list, int layer) const {
    if (!has_blocks_ && std::ssize(list.kinds) < stated_layers_ && list.value.texts().size() > 1)
      list.value.fail(fmt::format("this lists {} layers, and the model has {}", list.kinds.size(), stated_layers_));
    // Entries past the stated layers are those of multi-token prediction.
    const bool is_padded = !has_blocks_ && stated_layers_ > 1 && std::ssize(list.kinds) > stated_layers_;
    return list.kinds[layer % (is_padded ? stated_layers_ : list.kinds.size())];
  }

  void read_mixer_list(const KindList& list) {
    for (int layer = 0; layer < layers_; ++layer) {
      const std::string& kind = kind_at(list, layer);
      const std::optional<FeedForward> feed_forward = named<FeedForward>(kFeedForwardNames, kind);
      const bool is_unknown_hybrid = kind == "hybrid" && !config_.family().has("hybrid");
      if (is_unknown_hybrid || (feed_forward && !has_blocks_))
        list.value.fail(fmt::format("layer {} is of a kind that is not modelled for model_type '{}'", layer,
                                    input::printable(config_.type())));
      mixers_[layer] = kind == "hybrid" ? hybrid_ : named<Mixer>(kMixerNames, kind).value_or(Mixer::none);
      if (has_blocks_) feed_forwards_[layer] = feed_forward.value_or(FeedForward::none);
    }
  }

  // By layer, whether the config singles it out by its index or by a period.
  std::optional<std::vector<bool>> marked_layers(std::string_view by_index, std::string_view by_period) const {
    std::vector<bool> marked(layers_);
    const input::Object indices = config_.table(by_index);
    for (const std::string& key : indices.keys()) {
      const std::optional<ConfigValue> value = config_.find(key);
      if (!value) continue;
      const std::vector<double> listed = value->holder.rows(value->key, {0, kMostLayers})[0];
      const int first_index = indices.count(key, {0, 1});
      for (int layer = 0; layer < layers_; ++layer) marked[layer] = std::ranges::count(listed, layer + first_index) > 0;
      return marked;
    }
    const input::Object periods = config_.table(by_period);
    for (const std::string& key : periods.keys()) {
      const std::optional<ConfigValue> value = config_.find(key);
      if (!value) continue;
      const int period = value->count({1, kMostLayers});
      int place = periods.text(key) == "first" ? 0 : period - 1;
      if (const std::optional<ConfigValue> offset = config_.find(periods.text(key)))
        place = offset->count({0, period - 1.0});
      for (int layer = 0; layer < layers_; ++layer) marked[layer] = layer % period == place;
      return marked;
    }
    return std::nullopt;
  }

  void read_mixers() {
    if (const std::optional<KindList> list = find_list(config_, "mixer_lists")) {
      read_mixer_list(*list);
    } else if (const auto attends = marked_layers("attention_indices", "attention_periods")) {
      for (int layer = 0; layer < layers_; ++layer) mixers_[layer] = (*attends)[layer] ? Mixer::attention : hybrid_;
    } else if (const std::optional<ConfigValue> first_window = config_.find("max_window_layers")) {
      std::fill_n(mixers_.begin(), std::min(layers_, first_window->count({0, kMostLayers})), Mixer::attention);
    }
    share_indexers();
  }

  // After the first few layers, only one in every so many picks keys, and the next take its picks.
  void share_indexers() {
    const std::optional<ConfigValue> frequency = config_.find("index_topk_freq");
    if (!frequency || config_.find("indexer_types") || config_.find("index_topk_pattern")) return;
    const int period = frequency->count({1, kMostLayers});
    const int first = config_.keys().count("index_skip_topk_offset", {0, kMostLayers}, 2);
    for (int layer = first; layer < layers_; ++layer) {
      if (mixers_[layer] == Mixer::sparse && (layer - first + 1) % period != 0) mixers_[layer] = Mixer::sparse_shared;
    }
  }

  void read_feed_forwards(int dense_layers) {
    if (const std::optional<KindList> list = find_list(config_, "feed_forward_lists")) {
      for (int layer = 0; layer < layers_; ++layer)
        feed_forwards_[layer] = named<FeedForward>(kFeedForwardNames, kind_at(*list, layer)).value();
      return;
    }
    if (const auto has_experts = marked_layers("expert_indices", "expert_periods")) {
      for (int layer = 0; layer < layers_; ++layer)
        feed_forwards_[layer] = (*has_experts)[layer] ? FeedForward::experts : FeedForward::dense;
    }
    std::vector<double> listed;
    if (const auto dense = config_.find("mlp_only_layers"))
      listed = dense->holder.rows(dense->key, {0, kMostLayers})[0];
    const int last = config_.keys().count("moe_layer_end_index", {-1, kMostLayers}, -1);
    for (int layer = 0; layer < layers_; ++layer) {
      const bool is_past_last = last >= 0 && layer > last;
      if (layer < dense_layers || is_past_last || std::ranges::count(listed, layer) > 0)
        feed_forwards_[layer] = FeedForward::dense;
    }
  }

  const Config& config_;
  int layers_;
  int stated_layers_;
  Mixer hybrid_;     // what the family has beside full attention
  bool has_blocks_;  // each layer is a mixer or an MLP, and not both
  bool has_experts_;
  std::vector<Mixer> mixers_;
  std::vector<FeedForward> feed_forwards_;
};

// transformers writes a shape that differs from layer to layer as an object for each layer that differs.
input::Object with_layer_shapes(input::Object model, const Config& config, const std::vector<Mixer>& mixers) {
  if (!config.keys().has_object("per_layer_config")) return model;
  const input::Object by_layer = config.keys().object("per_layer_config");
  const std::vector<std::string> layers = by_layer.keys();
  if (layers.empty()) return model;
  const auto mixer_of = [&](const std::string& layer) {
    const int index = input::Object().with_text("layer", layer, by_layer.where(layer)).count("layer", {0, kMostLayers});
    return mixers[index % mixers.size()];
  };
  const input::Object shape = by_layer.object(layers[0]);
  const Mixer mixer = mixer_of(layers[0]);
  const auto is_alike = [&](const std::string& layer) {
    return by_layer.object(layer).dump() == shape.dump() && mixer_of(layer) == mixer;
  };
  if (!std::ranges::all_of(layers, is_alike) || std::ranges::count(mixers, mixer) > std::ssize(layers))
    config.keys().fail("per_layer_config", "layers of one kind that differ in shape are not modelled");

  const input::Object names = config.table("layer_shapes");
  for (const std::string& key : shape.keys()) {
    if (!names.has(key)) shape.fail(key, "layers that differ in this are not modelled");
    const std::string global = names.text(key);
    const std::string sliding = "sliding_" + global;
    if (mixer != Mixer::sliding && model.has(global) && !model.has(sliding))
      model = model.with(sliding, model.text(global), model.where(global));
    model = model.with(mixer == Mixer::sliding ? sliding : global, shape.text(key), shape.where(key));
  }
  return model;
}

}  // namespace

std::optional<int> listed_layer_count(const Config& config) {
  if (!config.family().flag("blocks", false)) return std::nullopt;
  const std::optional<KindList> list = find_list(config, "mixer_lists");
  return list ? std::optional<int>(list->kinds.size()) : std::nullopt;
}

input::Object with_layer_patterns(input::Object model, const Config& config) {
  const PatternReader reader(model, config);
  const std::string& origin = config.keys().source();
  model = with_layer_shapes(model, config, reader.mixers()).without({"feed_forwards", "dense_layers"});
  model = model.with_text("mixers", pattern_text(shortest_period(reader.mixers())), origin + ": its kinds of layer");

  // Dense layers that all come first are given by their count, which still holds if the layers are overridden.
  const std::vector<FeedForward>& kinds = reader.feed_forwards();
  const auto first_other = std::ranges::find_if(kinds, [](FeedForward kind) { return kind != FeedForward::dense; });
  if (first_other == kinds.end()) return model.without({"experts"});
  if (std::count(first_other, kinds.end(), FeedForward::experts) == kinds.end() - first_other)
    return model.with("dense_layers", std::to_string(first_other - kinds.begin()), origin + ": its dense layers");
  return model.with_text("feed_forwards", pattern_text(shortest_period(kinds)), origin + ": its kinds of layer");
}

}  // namespace hopcast::traces
