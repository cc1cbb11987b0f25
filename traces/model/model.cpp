#include "hopcast/traces/model/model.hpp"

#include <algorithm>

namespace hopcast::traces {
namespace {

template <class T>
T repeated_at(const std::vector<T>& pattern, int layer) {
  return pattern[layer % pattern.size()];
}

// Key-value heads are copied when there are fewer than ranks.
bool shares_out(int kv_heads, int tp) { return kv_heads % tp == 0 || tp % kv_heads == 0; }

// A prediction layer attends as the last layer does, even in a model whose other layers are mostly recurrent.
LayerType prediction_layer_type(const Model& model) {
  Mixer mixer = layer_type(model, model.layers - 1).mixer;
  if (!traits_of(mixer).attends && model.has(&MixerTraits::attends)) mixer = Mixer::attention;
  if (model.experts.count > 0) return {mixer, FeedForward::experts};
  return {mixer, model.ffn_hidden > 0 ? FeedForward::dense : FeedForward::none};
}

}  // namespace

MixerTraits traits_of(Mixer mixer) {
  switch (mixer) {
    case Mixer::none:
      break;
    case Mixer::attention:
      return {.attends = true};
    case Mixer::sliding:
    case Mixer::chunked:
      return {.attends = true, .has_window = true};
    case Mixer::sparse:
    case Mixer::sparse_shared:
      return {.attends = true, .picks_keys = true};
    case Mixer::compressed:
      return {.attends = true, .has_window = true, .compresses = true};
    case Mixer::compressed_sparse:
      return {.attends = true, .has_window = true, .picks_keys = true, .compresses = true};
    case Mixer::mamba:
    case Mixer::mamba2:
    case Mixer::delta:
    case Mixer::kimi_delta:
      return {.recurs = true, .convolves = true};
    case Mixer::attention_and_mamba2:
      return {.attends = true, .recurs = true, .convolves = true};
    case Mixer::lightning:
      return {.recurs = true};
    case Mixer::convolution:
      return {.convolves = true};
  }
  return {};
}

LayerType layer_type(const Model& model, int layer) {
  if (layer >= model.layers) return prediction_layer_type(model);
  LayerType type = {.shares_cache = layer >= model.layers - model.shared_cache.layers};
  if (!model.mixers.empty()) type.mixer = repeated_at(model.mixers, layer);
  if (!model.feed_forwards.empty()) {
    type.feed_forward = repeated_at(model.feed_forwards, layer);
  } else if (model.experts.count > 0 && layer >= model.experts.dense_layers) {
    type.feed_forward = FeedForward::experts;
  }
  return type;
}

int Model::sparse_layers() const {
  if (feed_forwards.empty()) return experts.count > 0 ? std::max(0, layers - experts.dense_layers) : 0;
  int count = 0;
  for (int layer = 0; layer < layers; ++layer) {
    if (layer_type(*this, layer).feed_forward == FeedForward::experts) ++count;
  }
  return count;
}

bool Model::has(bool MixerTraits::*trait) const {
  if (mixers.empty()) return traits_of(Mixer::attention).*trait;
  return std::ranges::any_of(mixers, [&](Mixer mixer) { return traits_of(mixer).*trait; });
}

bool splits_evenly(const Model& model, int tp) {
  for (const int whole : {model.heads, model.window.heads, model.recurrence.heads, model.ffn_hidden}) {
    if (whole % tp != 0) return false;
  }
  return shares_out(model.kv_heads, tp) && shares_out(model.window.kv_heads, tp) &&
         shares_out(model.recurrence.key_heads, tp);
}

}  // namespace hopcast::traces
