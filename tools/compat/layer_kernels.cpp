#include "hopcast/tools/compat/layer_kernels.hpp"

#include "hopcast/traces/lowering/graph_writer.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::traces {
namespace {

Kernels kernels_in(Section section, const LayerKernels& layer, double tokens, double copies = 0, ExpertWork work = {}) {
  // The kernels are the same for any number of ranks and of experts on each, as long as there are several.
  constexpr int kSeveral = 2;
  const Job job = {.ep = kSeveral,
                   .precision = layer.precision,
                   .framework = {.fused_elementwise = true},
                   .exchange = layer.exchange,
                   .phase = Workload::prefill,
                   .expert_waves = layer.fused ? kSeveral : 1};
  const Batch batch = {{{.new_tokens = tokens}}};
  const ExpertLoad load = {
      .held = kSeveral, .rows = work.rows, .active = work.experts, .sent = copies, .received = copies};
  const LayerType type = {layer_parts(layer.model).commonest().type.mixer, FeedForward::experts};
  LayerGraph graph = sharded_layer(layer.model, type, job, batch, load);
  if (section == Section::mixer_outputs) keep_output_projections(graph);
  return kernels_of(graph, only(section), job, batch);
}

}  // namespace

Kernels LayerKernels::route(double tokens) const { return kernels_in(Section::router, *this, tokens); }

Kernels LayerKernels::pack(double tokens, double copies) const {
  return kernels_in(Section::pack, *this, tokens, copies);
}

Kernels LayerKernels::unpack(double copies, ExpertWork work) const {
  return kernels_in(Section::unpack, *this, 1, copies, work);
}

Kernels LayerKernels::experts(ExpertWork work) const { return kernels_in(Section::experts, *this, 1, 0, work); }

Kernels LayerKernels::gather(double copies, ExpertWork work) const {
  return kernels_in(Section::gather, *this, 1, copies, work);
}

Kernels LayerKernels::sum(double tokens, double copies) const {
  return kernels_in(Section::sum, *this, tokens, copies);
}

Kernels LayerKernels::shared_experts(double tokens) const { return kernels_in(Section::shared_experts, *this, tokens); }

Kernels LayerKernels::attention_output(double tokens) const {
  return kernels_in(Section::mixer_outputs, *this, tokens);
}

}  // namespace hopcast::traces
