// The kernels and exchanges of `moe`, from the same graph as an expert layer of a prefill.
#pragma once

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/moe/layer_plan.hpp"
#include "hopcast/planner/moe/setup.hpp"
#include "hopcast/traces/lowering/graph_writer.hpp"

namespace hopcast::planner {

// The prefill whose expert layers are this one. The experts compute in fp8 if they are stored narrow and every GPU can.
traces::Job prefill_of(const LayerSetup& setup, const traces::ExchangeSpec& exchange, int waves,
                       const cost_models::ExpertGroup& group);

// One micro-batch of the layer, on each rank of a group. Refers to all that it is given.
class LayerSlicer {
 public:
  LayerSlicer(const traces::Model& model, const traces::Job& job, const traces::Placement& placement,
              const std::deque<cost_models::ExpertGroup>& groups, double tokens);

  Slice slice(traces::Wave wave) const;
  RankTimes shared_experts() const;
  // The projections that end the layer's mixer.
  RankTimes mixer_output() const;

 private:
  RankTimes on_each_rank(const std::vector<traces::Kernel>& kernels) const;
  RankTimes on_each_rank(const traces::LayerGraph& graph, traces::Sections sections) const;
  sim::Duration time_on(int member, const std::vector<traces::Kernel>& kernels) const;
  ExchangePhase exchange(traces::Phase phase, traces::Wave wave, const RankTimes& packing) const;

  const traces::Job& job_;
  const traces::Placement& placement_;
  const std::deque<cost_models::ExpertGroup>& groups_;
  double tokens_;
  traces::Batch batch_;
  traces::LayerGraph graph_;
  traces::ExpertTraffic traffic_;
  std::vector<cost_models::KernelModel> gpus_;  // by member
};

}  // namespace hopcast::planner
