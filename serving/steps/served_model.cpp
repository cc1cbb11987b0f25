#include "hopcast/serving/steps/served_model.hpp"

#include <algorithm>

#include "hopcast/traces/graph/build.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/graph/passes.hpp"

namespace hopcast::serving {
namespace {

using traces::Precision;
using traces::ops::Module;

std::optional<Format> stated_format(const Deployment& deployment, Module module) {
  const bool stays_wide = module == Module::router || module == Module::embedding || module == Module::output;
  if (stays_wide) return std::nullopt;
  return module == Module::mixer && deployment.attention_weights ? deployment.attention_weights : deployment.weights;
}

traces::Job job_of(const Deployment& deployment, const Layout& layout, std::optional<traces::Backend> exchange) {
  constexpr std::array kCacheFormats = {Precision::bf16, Precision::fp8, Precision::fp4, Precision::fp4};
  traces::Job job = {.seq_len = 1,
                     .global_batch = 1,
                     .tp = layout.tp,
                     .pp = layout.pp,
                     // Without an exchange a rank picks its experts' rows out of all the tokens, as a lone one does.
                     .ep = exchange ? layout.ep : 1,
                     .expert_tp = layout.expert_tp(),
                     .attention = traces::AttentionKernel::inference,
                     .phase = traces::Workload::decode,
                     .kv_dtype = kCacheFormats[static_cast<int>(deployment.kv_dtype)]};
  job.framework.constants = name_of(deployment.engine);
  job.framework.fused_elementwise = true;
  job.framework.is_engine = true;
  if (exchange) job.exchange.backend = *exchange;
  return job;
}

}  // namespace

MatrixFormat matrix_format(Format format, const topology::Gpu& gpu) {
  // AWQ and GPTQ keep a 16-bit scale and a 4-bit zero for every 128 weights.
  constexpr double kInt4Bytes = (4 + 20.0 / 128) / 8;
  switch (format) {
    case Format::fp8:
      return {1, gpu.fp8_flops > 0 ? Precision::fp8 : Precision::bf16};
    case Format::fp4:
      if (gpu.fp4_flops > 0) return {operand_bytes(Precision::fp4), Precision::fp4};
      return {weight_bytes(traces::WeightFormat::fp4), Precision::bf16};
    case Format::int4:
      return {kInt4Bytes, Precision::bf16};
    case Format::bf16:
      break;
  }
  return {};
}

Format format_of(const traces::Model& model, const Deployment& deployment, Module module) {
  if (const std::optional<Format> stated = stated_format(deployment, module)) return *stated;
  const double bits = stored_bits(model, module);
  if (bits > 12) return Format::bf16;
  if (bits > 6) return Format::fp8;
  const bool is_fp4 = module == Module::routed_experts && model.experts.weights == traces::WeightFormat::fp4;
  return is_fp4 ? Format::fp4 : Format::int4;
}

bool has_block_scales(const traces::Model& model, const Deployment& deployment) {
  return deployment.block_scales.value_or(model.experts.count > 0);
}

std::vector<LayerKind> layer_kinds(const traces::Model& model, int first, int end) {
  std::vector<LayerKind> kinds;
  for (int layer = first; layer < end; ++layer) {
    const traces::LayerType type = layer_type(model, layer);
    auto kind = std::ranges::find(kinds, type, &LayerKind::type);
    if (kind == kinds.end()) kind = kinds.insert(kinds.end(), {type});
    ++kind->count;
  }
  return kinds;
}

int first_layer_of(int stage, int stages, int layers) {
  const int spare = layers % stages;
  const int first_with_spare = stages - 1 - spare;
  return stage * (layers / stages) + std::clamp(stage - first_with_spare, 0, spare);
}

ServedModel::ServedModel(const traces::Model& model, const Deployment& deployment, const Layout& layout,
                         const topology::Gpu& gpu, std::optional<traces::Backend> exchange)
    : model_(model), job_(job_of(deployment, layout, exchange)), kinds_(layer_kinds(model, 0, model.layers)) {
  if (has_block_scales(model, deployment)) job_.framework.fp8_recipe = traces::Fp8Recipe::blockwise;
  for (int index = 0; index <= static_cast<int>(Module::output); ++index) {
    const auto module = static_cast<Module>(index);
    MatrixFormat& format = formats_.emplace_back(matrix_format(format_of(model, deployment, module), gpu));
    if (!stated_format(deployment, module)) format.bytes = stored_bits(model, module) / 8;
  }
}

void ServedModel::set_formats(traces::LayerGraph& graph) const {
  for (traces::Operation& operation : graph.operations) {
    auto* linear = operation.as<traces::ops::Linear>();
    if (linear == nullptr) continue;
    linear->stored_bytes = format(linear->module).bytes;
    linear->precision = format(linear->module).precision;
    // The norm or the activation before a matrix writes its input in the narrow format. Attention does not.
    linear->input_is_cast = operation.section != traces::Section::mixer_outputs;
  }
}

traces::LayerGraph ServedModel::layer(traces::LayerType type, const traces::Batch& batch,
                                      const traces::ExpertLoad& load) const {
  traces::LayerGraph graph = sharded_layer(model_, type, job_, batch, load);
  set_formats(graph);
  return graph;
}

traces::LayerGraph ServedModel::end_of_model(traces::LayerGraph graph, const traces::Batch& batch) const {
  shard(graph, job_, batch);
  choose_kernels(graph, job_, batch);
  set_formats(graph);
  return graph;
}

traces::LayerGraph ServedModel::embedding(const traces::Batch& batch) const {
  return end_of_model(embedding_graph(model_), batch);
}

traces::LayerGraph ServedModel::logits(const traces::Batch& batch) const {
  return end_of_model(loss_graph(model_), batch);
}

}  // namespace hopcast::serving
