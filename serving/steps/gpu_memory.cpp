#include "hopcast/serving/steps/gpu_memory.hpp"

#include "hopcast/serving/steps/busiest_experts.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/graph/lifetimes.hpp"
#include "hopcast/traces/lowering/mixer_kernels.hpp"

namespace hopcast::serving {
namespace {

sim::Bytes stored_bytes(const traces::LayerGraph& graph) {
  double sum = 0;
  for (const traces::Operation& operation : graph.operations) {
    const auto* linear = operation.as<traces::ops::Linear>();
    const double each = linear != nullptr ? linear->stored_bytes : MatrixFormat().bytes;
    if (!operation.shares_weights) sum += each * weights_of(graph, operation);
  }
  return sim::Bytes(sum);
}

void add_cache(CacheShape& shape, const traces::LayerGraph& graph, double element_bytes, double layers) {
  constexpr double kFar = 1 << 28;
  const traces::RequestCache far = request_cache(graph, kFar);
  const double per_token = (request_cache(graph, 2 * kFar).elements - far.elements) / kFar;
  shape.per_token += layers * element_bytes * per_token;
  if (shape.window > 0)
    shape.per_nearby_token += layers * element_bytes * (far.elements - per_token * kFar) / shape.window;
  shape.state += layers * far.state.count();
}

// Some layers, as a full step uses them.
struct LayersMemory {
  sim::Bytes weights;
  sim::Bytes activations;
  CacheShape shape;
};

LayersMemory layers_memory(const ServedModel& served, const std::vector<LayerKind>& kinds, const Layout& layout,
                           double tokens) {
  const traces::Model& model = served.model();
  traces::ExpertLoad load;
  // The engines run their experts on at most so many tokens at a time.
  constexpr double kMostExpertTokens = 32768;
  if (model.experts.count > 0)
    load = busiest_experts(model.experts, layout.ep, std::min(tokens * layout.attention_dp, kMostExpertTokens), {});
  LayersMemory memory = {.shape = {.window = 1.0 * model.window.tokens}};
  for (const LayerKind& kind : kinds) {
    const traces::LayerGraph graph = served.layer(kind.type, {{{1, tokens}}}, load);
    memory.weights += stored_bytes(graph) * kind.count;
    memory.activations = std::max(memory.activations, inference_memory(graph));
    add_cache(memory.shape, graph, cache_bytes(served.job()), kind.count);
  }
  return memory;
}

}  // namespace

GpuMemory gpu_memory(const ServedModel& served, const Deployment& deployment, const Layout& layout,
                     const Settings& settings, const topology::Gpu& gpu, const cost_models::Profile& profile) {
  // The sampler holds the logits in fp32, with their probabilities and a sorted copy.
  constexpr double kSamplerBytes = 3 * sizeof(float);
  constexpr double kUsualContext = 4096;
  const traces::Model& model = served.model();
  const traces::Batch one_token = {{{1, 1}}};
  const double step_tokens = std::min(settings.max_batch_tokens, 1 << 16);
  const sim::Bytes reserve = sim::gibibytes(profile.get("serving.reserve_gib", name_of(deployment.engine)));
  const MemoryBudget rule = rules_of(deployment.engine).memory_budget;
  // A drafter is taken to be one more layer like the last.
  const int drafters = deployment.speculative_tokens > 0 ? 1 : 0;

  GpuMemory tightest;
  double fewest_requests = sim::kUnlimited;
  for (int stage = 0; stage < layout.pp; ++stage) {
    const bool is_last = stage + 1 == layout.pp;
    std::vector<LayerKind> kinds = layer_kinds(model, first_layer_of(stage, layout.pp, model.layers),
                                               first_layer_of(stage + 1, layout.pp, model.layers));
    if (is_last) kinds.back().count += drafters;
    LayersMemory layers = layers_memory(served, kinds, layout, step_tokens);
    if (stage == 0) layers.weights += stored_bytes(served.embedding(one_token));
    if (is_last) {
      layers.weights += stored_bytes(served.logits(one_token));
      const double sampled = std::min<double>(settings.max_micro_batch, step_tokens);
      layers.activations = std::max(layers.activations, sim::Bytes(kSamplerBytes * sampled * model.vocab));
    }
    GpuMemory memory = {.weights = layers.weights, .buffers = reserve, .shape = layers.shape};
    // SGLang's buffers lie outside its fraction.
    if (rule != MemoryBudget::weights_and_cache) memory.buffers += layers.activations;
    if (rule == MemoryBudget::free) {
      memory.spare = (gpu.memory - memory.weights) * settings.memory_fraction;
      memory.cache = memory.spare - memory.buffers * settings.memory_fraction;
    } else {
      memory.spare = gpu.memory * settings.memory_fraction - memory.weights;
      memory.cache = memory.spare - memory.buffers;
    }
    const double requests = memory.cache.count() / std::max(1.0, memory.shape.bytes(kUsualContext));
    if (requests < fewest_requests) std::tie(fewest_requests, tightest) = std::pair(requests, memory);
  }
  std::vector<LayerKind> all = served.kinds();
  all.back().count += drafters;
  tightest.whole_shape = layers_memory(served, all, layout, 1).shape;
  return tightest;
}

}  // namespace hopcast::serving
