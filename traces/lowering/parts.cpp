#include "hopcast/traces/lowering/parts.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::traces {
namespace {

// A last stage may be this much heavier than the mean before layers are taken from it.
constexpr double kTolerableImbalance = 1.15;

// The loss's work in layers: its matrix's parameters over the active ones of a mean layer.
double loss_in_layers(const Model& model) {
  const double table = 1.0 * model.vocab * model.hidden;
  const double in_layers = active_parameter_count(model) - (model.tied_embeddings ? table : 2 * table);
  return table * model.layers / in_layers;
}

// Of the first `layers`. Rounding to the nearest lets a share be written with few digits, as 0.167 for one in six.
long recomputed_among(int layers, double share) { return std::lround(layers * share); }

}  // namespace

const LayerParts::Variant& LayerParts::commonest() const {
  return *std::ranges::max_element(variants, {}, [](const Variant& variant) {
    return std::pair(variant.part.kind == PartKind::sparse_layer, variant.count);
  });
}

LayerParts layer_parts(const Model& model) { return layer_parts(model, Job()); }

LayerParts layer_parts(const Model& model, const Job& job) {
  const double share = recomputes_some_layers(job) ? job.options.software.recompute_share : 1;
  LayerParts parts;
  parts.layers.reserve(model.layers + model.mtp_layers);
  for (int layer = 0; layer < model.layers + model.mtp_layers; ++layer) {
    const LayerType type = layer_type(model, layer);
    const bool is_spared = recomputed_among(layer + 1, share) == recomputed_among(layer, share);
    auto variant = std::ranges::find_if(parts.variants, [&](const LayerParts::Variant& each) {
      return each.type == type && each.is_spared == is_spared;
    });
    if (variant == parts.variants.end()) {
      Part part = {type.feed_forward == FeedForward::experts ? PartKind::sparse_layer : PartKind::dense_layer};
      for (const LayerParts::Variant& other : parts.variants) part.variant += other.part.kind == part.kind ? 1 : 0;
      variant = parts.variants.insert(variant, {part, type, 0, is_spared});
    }
    ++variant->count;
    parts.layers.push_back(variant->part);
  }
  return parts;
}

std::vector<int> layer_split(const Model& model, const Job& job) {
  if (!job.layer_split.empty()) return job.layer_split;
  const int layers = model.layers + model.mtp_layers;
  const double loss = job.framework.balances_layers && job.slots() > 1 ? loss_in_layers(model) : 0;
  const double mean = (layers + loss) / job.slots();
  if (job.slots() > 1 && layers >= job.slots() && 1.0 * layers / job.slots() + loss > kTolerableImbalance * mean) {
    const int last = std::max(0, static_cast<int>(std::lround(mean - loss)));
    std::vector<int> split(job.slots() - 1, (layers - last) / (job.slots() - 1));
    for (int spare = 0; spare < (layers - last) % (job.slots() - 1); ++spare) ++split.end()[-1 - spare];
    split.push_back(last);
    return split;
  }
  std::vector<int> split(job.slots(), layers / job.slots());
  for (int spare = 0; spare < layers % job.slots(); ++spare) ++split.end()[-2 - spare];
  return split;
}

std::vector<std::vector<Part>> parts_by_slot(const Model& model, const Job& job) {
  const FineTuning& tuning = job.options.tuning;
  std::vector<std::vector<Part>> slots;
  const std::vector<Part> layers = layer_parts(model, job).layers;
  int layer = 0;
  for (const int count : layer_split(model, job)) {
    std::vector<Part>& parts = slots.emplace_back();
    if (slots.size() == 1) parts.push_back({PartKind::embedding, tuning.frozen_layers > 0 || tuning.lora_rank > 0});
    for (const int end = layer + count; layer < end; ++layer) {
      parts.push_back({layers[layer].kind, layer < tuning.frozen_layers, layers[layer].variant});
    }
  }
  slots.back().insert(slots.back().end(), model.mtp_layers, {PartKind::prediction});
  slots.back().push_back({PartKind::loss});
  return slots;
}

std::vector<ByFamily<Weights>> weights_by_part(const Model& model, const Job& job) {
  return ShardedModel(model, job).weights();
}

}  // namespace hopcast::traces
