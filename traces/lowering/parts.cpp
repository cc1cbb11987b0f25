#include "hopcast/traces/lowering/parts.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/traces/experts/kernels.hpp"

namespace hopcast::traces {
namespace {

double most_experts_held(const Model& model, const Job& job) {
  return std::ceil((model.experts.count + job.routing->redundant_experts) / (1.0 * job.ep));
}

// The sum of the inputs and outputs of the matrices that get an adapter.
ByFamily<double> adapted_widths(const Model& model, const Job& job, const Shard& shard, PartKind kind) {
  const auto mlp = [&](double width) { return width > 0 ? 2.0 * model.hidden + width * (model.gates() + 1) : 0; };
  double attention = shard.latent > 0 ? model.hidden + shard.latent : 0;
  for (const auto* projections : {&shard.to_heads, &shard.from_heads}) {
    for (const Projection& projection : *projections) attention += projection.in + projection.out;
  }
  if (kind == PartKind::dense_layer) return {attention + mlp(shard.ffn)};
  return {attention + mlp(shard.shared_ffn),
          most_experts_held(model, job) * mlp(1.0 * model.experts.ffn_hidden / job.expert_tp)};
}

ByFamily<std::vector<double>> tensors_of(const Model& model, const Job& job, const Shard& shard, PartKind kind) {
  const double hidden = model.hidden;
  const bool has_both_ends = job.stages() == 1 || job.is_v_shaped();
  const double routed = most_experts_held(model, job) * hidden * model.experts.ffn_hidden / job.expert_tp;
  switch (kind) {
    case PartKind::embedding:
      return {{{shard.embedding}}};
    case PartKind::dense_layer:
      return {shard.dense_layer};
    case PartKind::sparse_layer:
      return {shard.sparse_layer, {routed * model.gates(), routed}};
    case PartKind::prediction:
      return {{{2 * hidden * hidden / job.tp + 3 * shard.final_norm}}};
    default:
      return {{{shard.final_norm + (model.tied_embeddings && has_both_ends ? 0 : shard.output)}}};
  }
}

}  // namespace

std::vector<int> layer_split(const Model& model, const Job& job) {
  if (!job.layer_split.empty()) return job.layer_split;
  const int layers = model.layers + model.mtp_layers;
  // The loss weighs as many layers as its GEMM has times their parameters. A small excess is lived with.
  const double loss =
      job.framework.balances_layers
          ? 1.0 * model.vocab * model.hidden * model.layers /
                (active_parameter_count(model) - 2.0 * model.vocab * model.hidden * (model.tied_embeddings ? 0.5 : 1))
          : 0;
  const double mean = (layers + loss) / job.slots();
  if (job.slots() > 1 && layers >= job.slots() && 1.0 * layers / job.slots() + loss > 1.15 * mean) {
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
  int layer = 0;
  for (const int count : layer_split(model, job)) {
    std::vector<Part>& parts = slots.emplace_back();
    if (slots.size() == 1) parts.push_back({PartKind::embedding, tuning.frozen_layers > 0 || tuning.lora_rank > 0});
    for (const int end = layer + count; layer < end; ++layer) {
      const bool is_sparse = model.experts.count > 0 && layer >= model.experts.dense_layers;
      parts.push_back({is_sparse ? PartKind::sparse_layer : PartKind::dense_layer, layer < tuning.frozen_layers});
    }
  }
  slots.back().insert(slots.back().end(), model.mtp_layers, {PartKind::prediction});
  slots.back().push_back({PartKind::loss});
  return slots;
}

std::vector<ByFamily<Weights>> weights_by_part(const Model& model, const Job& job) {
  const FineTuning& tuning = job.options.tuning;
  const Shard shard = shard_of(model, job.tp);
  std::vector<ByFamily<Weights>> table(Part::kCount);
  for (int index = 0; index < Part::kCount; ++index) {
    const Part part = Part::at(index);
    ByFamily<std::vector<double>> tensors = tensors_of(model, job, shard, part.kind);
    for (const Family family : {kCommon, kRouted}) {
      Weights& weights = table[index][family];
      weights.trained = std::move(tensors[family]);
      if (job.serves()) {
        weights = {{}, sim::Bytes(weights.trained_count() * (part.is_layer() ? served_bytes(model, job, family) : 2))};
        continue;
      }
      // In fp8 training a layer's weights are a copy and its transpose, which take the same two bytes.
      if (part.frozen || tuning.lora_rank > 0) {
        weights.stored =
            sim::Bytes(weights.trained_count() * (part.is_layer() ? weight_bytes(tuning.base_weights) : 2));
        weights.trained.clear();
        if (part.is_layer() && !part.frozen)
          weights.trained = {tuning.lora_rank * adapted_widths(model, job, shard, part.kind)[family]};
      }
      weights.stored += sim::Bytes(2 * weights.trained_count());
    }
  }
  return table;
}

double served_bytes(const Model& model, const Job& job, Family family) {
  return std::min(job.precision == Precision::fp8 ? 1.0 : 2.0,
                  family == kRouted ? weight_bytes(model.experts.weights) : 2);
}

// Every tensor-parallel rank holds all the latents, and DeepSeek-V4's keys are also its values.
sim::Bytes kv_bytes(const Model& model, const Job& job) {
  const Latents& latents = model.latents;
  const double heads = std::max(1.0, 1.0 * model.kv_heads / job.tp);
  const double elements =
      latents.kv_rank > 0 ? latents.kv_rank + latents.rope_dim : heads * model.head_dim * (latents.o_rank > 0 ? 1 : 2);
  return sim::Bytes(elements * (job.kv_dtype == Precision::fp8 ? 1 : 2));
}

ExpertLoad expert_load(const Model& model, const Job& job) {
  if (model.experts.count == 0) return {};
  const Placement placement = place_experts(*job.routing, model.experts, job.ep, job.routed_tokens());
  const double tokens = job.routed_tokens() * job.ep * job.expert_tp;
  const ExpertWork work = work_of(placement.ranks[placement.busiest_rank()], {}, tokens);
  ExpertLoad load = {most_experts_held(model, job), work.rows, work.experts};
  const Sharding& sharding = job.options.sharding;
  if (!sharding.active_experts_only && sharding.cold_experts == 0) return load;

  std::vector<double> chances;
  for (const std::vector<Slot>& slots : placement.ranks) {
    for (const Slot& slot : slots) chances.push_back(std::min(1.0, slot.kept));
  }
  std::ranges::sort(chances);
  load.active_in_step = 0;
  for (std::size_t place = 0; place < chances.size(); ++place) {
    load.active_in_step += (1 - std::pow(1 - chances[place], 1.0 * job.global_batch * job.seq_len)) / chances.size();
    const double cold = std::clamp(sharding.cold_experts * chances.size() - place, 0.0, 1.0);
    load.cold_fetched += cold * (1 - std::pow(1 - chances[place], tokens)) / job.ep;
  }
  return load;
}

}  // namespace hopcast::traces
