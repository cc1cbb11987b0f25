// The GPU time of each part of a step, over all the model's layers, from the kernels of their graphs. In seconds.
#pragma once

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/serving/steps/busiest_experts.hpp"
#include "hopcast/serving/steps/served_model.hpp"

namespace hopcast::serving {

// Refers to the served model.
class StepKernels {
 public:
  StepKernels(const ServedModel& served, const Layout& layout, const topology::Gpu& gpu,
              const cost_models::Profile& profile);

  // All that each of a rank's tokens goes through alike: the projections, norms, dense MLPs and shared experts.
  double dense(double tokens) const;
  // Attention and recurrences, which depend on each sequence's length.
  double mixers(const traces::Sequences& sequences) const;
  // On the busiest rank. `tokens` are those of all the attention-DP ranks.
  double experts(double tokens) const;
  double experts(double tokens, const traces::ExpertLoad& load) const;
  // The logits, and the choice of a token.
  double sampling(double sequences) const;

  // Of a step with prompts in it, on one GPU.
  double kernel_count() const;

 private:
  using Filter = bool (*)(const traces::Operation&);
  std::vector<traces::Kernel> kernels_in(traces::LayerType type, const traces::Batch& batch,
                                         const traces::ExpertLoad& load, Filter keeps) const;
  double seconds_of(const std::vector<traces::Kernel>& kernels) const;
  double over_layers(const traces::Batch& batch, const traces::ExpertLoad& load, Filter keeps) const;
  traces::ExpertLoad load_of(double tokens) const;

  const ServedModel& served_;
  Layout layout_;
  cost_models::KernelModel gpu_;
  RoutingSpreads spreads_;
};

}  // namespace hopcast::serving
