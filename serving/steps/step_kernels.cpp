#include "hopcast/serving/steps/step_kernels.hpp"

#include "hopcast/traces/lowering/graph_writer.hpp"

namespace hopcast::serving {
namespace {

using traces::Operation;
using traces::Section;

bool mixes_tokens(const Operation& operation) {
  namespace ops = traces::ops;
  return operation.as<ops::Attention>() != nullptr || operation.as<ops::Index>() != nullptr ||
         operation.as<ops::Scan>() != nullptr;
}

// StepTraffic prices the exchanges themselves.
bool travels(const Operation& operation) {
  return operation.as<traces::ops::Exchange>() != nullptr || operation.as<traces::ops::Collective>() != nullptr;
}

bool is_for_experts(const Operation& operation) {
  return operation.section >= Section::pack && operation.section <= Section::sum && !travels(operation);
}

bool is_dense(const Operation& operation) {
  return !mixes_tokens(operation) && !is_for_experts(operation) && !travels(operation);
}

bool is_any_kernel(const Operation& operation) { return !travels(operation); }

traces::Batch one_sequence(double tokens) { return {{{1, tokens}}}; }

}  // namespace

StepKernels::StepKernels(const ServedModel& served, const Layout& layout, const topology::Gpu& gpu,
                         const cost_models::Profile& profile)
    : served_(served),
      layout_(layout),
      gpu_(gpu, profile, served.job().framework.constants),
      spreads_{profile.get("serving.routing_spread"), profile.get("serving.load_spread")} {}

std::vector<traces::Kernel> StepKernels::kernels_in(traces::LayerType type, const traces::Batch& batch,
                                                    const traces::ExpertLoad& load, Filter keeps) const {
  traces::LayerGraph graph = served_.layer(type, batch, load);
  for (Operation& operation : graph.operations) {
    if (!keeps(operation)) operation.action = traces::ops::View();
  }
  return kernels_of(graph, {}, served_.job(), batch);
}

double StepKernels::seconds_of(const std::vector<traces::Kernel>& kernels) const {
  double sum = 0;
  for (const traces::Kernel& kernel : kernels) sum += gpu_.time(kernel).seconds();
  return sum;
}

double StepKernels::over_layers(const traces::Batch& batch, const traces::ExpertLoad& load, Filter keeps) const {
  double sum = 0;
  for (const LayerKind& kind : served_.kinds())
    sum += kind.count * seconds_of(kernels_in(kind.type, batch, load, keeps));
  return sum;
}

traces::ExpertLoad StepKernels::load_of(double tokens) const {
  const traces::Experts& experts = served_.model().experts;
  if (experts.count == 0) return {};
  traces::ExpertLoad load = busiest_experts(experts, layout_.ep, tokens, spreads_);
  if (served_.job().ep == 1) load.received = tokens;
  return load;
}

double StepKernels::dense(double tokens) const {
  const traces::Batch batch = one_sequence(tokens);
  return over_layers(batch, {}, is_dense) + seconds_of(kernels_of(served_.embedding(batch), {}, served_.job(), batch));
}

double StepKernels::mixers(const traces::Sequences& sequences) const {
  return over_layers({{sequences}}, {}, mixes_tokens);
}

double StepKernels::experts(double tokens) const {
  return served_.model().experts.count == 0 ? 0 : experts(tokens, load_of(tokens));
}

double StepKernels::experts(double tokens, const traces::ExpertLoad& load) const {
  return over_layers(one_sequence(tokens / layout_.attention_dp), load, is_for_experts);
}

double StepKernels::sampling(double sequences) const {
  const traces::Batch batch = {{{sequences, 1}}};
  return seconds_of(kernels_of(served_.logits(batch), {}, served_.job(), batch));
}

double StepKernels::kernel_count() const {
  constexpr double kTokens = 1024;
  // A grouped GEMM comes with kernels that sort its rows and scale its inputs.
  constexpr int kGroupedKernels = 3;
  double count = 0;
  for (const LayerKind& kind : served_.kinds()) {
    for (const traces::Kernel& kernel : kernels_in(kind.type, one_sequence(kTokens), load_of(kTokens), is_any_kernel)) {
      int launches = 1;
      if (const auto* small = std::get_if<traces::MemoryBound>(&kernel)) launches = small->kernels;
      if (const auto* gemm = std::get_if<traces::Gemm>(&kernel); gemm != nullptr && gemm->is_grouped)
        launches = kGroupedKernels;
      count += kind.count * launches;
    }
  }
  return count;
}

}  // namespace hopcast::serving
