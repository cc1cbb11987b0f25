#include "hopcast/planner/moe/layer_slices.hpp"

#include <algorithm>

#include "hopcast/cost_models/experts/exchange_request.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::planner {

using traces::Section;

traces::Job prefill_of(const LayerSetup& setup, const traces::ExchangeSpec& exchange, int waves,
                       const cost_models::ExpertGroup& group) {
  bool has_fp8 = setup.model.experts.weights != traces::WeightFormat::bf16;
  for (int member = 0; member < group.size(); ++member)
    has_fp8 = has_fp8 && group.platform().cluster().gpu(group.rank(member)).fp8_flops > 0;
  return {.seq_len = static_cast<int>(setup.tokens),
          .global_batch = setup.ep,
          .ep = setup.ep,
          .precision = has_fp8 ? traces::Precision::fp8 : traces::Precision::bf16,
          .framework = {.fused_elementwise = true},
          .exchange = exchange,
          // It does not own the routing, and so shares what has been sampled of it.
          .routing = {std::shared_ptr<void>(), &setup.routing},
          .phase = traces::Workload::prefill,
          .expert_waves = waves};
}

LayerSlicer::LayerSlicer(const traces::Model& model, const traces::Job& job, const traces::Placement& placement,
                         const std::deque<cost_models::ExpertGroup>& groups, double tokens)
    : job_(job),
      placement_(placement),
      groups_(groups),
      tokens_(tokens),
      batch_{{{.new_tokens = tokens}}},
      graph_(sharded_layer(model, layer_parts(model).commonest().type, job, batch_,
                           expert_load(model, job, placement, tokens))),
      traffic_(model, job.exchange, job.routing, job.ep) {
  const cost_models::ExpertGroup& group = groups[0];
  const topology::Gpu* last = nullptr;
  for (int member = 0; member < group.size(); ++member) {
    const topology::Gpu& gpu = group.platform().cluster().gpu(group.rank(member));
    const bool is_like_last = last != nullptr && *last == gpu;
    gpus_.push_back(is_like_last ? gpus_.back() : cost_models::KernelModel(gpu, group.machine().profile()));
    last = &gpu;
  }
}

// Every group is given the times of the first, at the pace of the slowest GPU in that place.
sim::Duration LayerSlicer::time_on(int member, const std::vector<traces::Kernel>& kernels) const {
  sim::Duration time;
  for (const traces::Kernel& kernel : kernels) time += gpus_[member].time(kernel);
  double speed = 1;
  for (const cost_models::ExpertGroup& group : groups_)
    speed = std::min(speed, group.platform().cluster().speed(group.rank(member)));
  return time * (1 / speed);
}

RankTimes LayerSlicer::on_each_rank(const std::vector<traces::Kernel>& kernels) const {
  RankTimes times;
  for (int member = 0; member < job_.ep; ++member) times.push_back(time_on(member, kernels));
  return times;
}

RankTimes LayerSlicer::on_each_rank(const traces::LayerGraph& graph, traces::Sections sections) const {
  return on_each_rank(kernels_of(graph, sections, job_, batch_));
}

RankTimes LayerSlicer::shared_experts() const { return on_each_rank(graph_, only(Section::shared_experts)); }

RankTimes LayerSlicer::mixer_output() const {
  traces::LayerGraph projections = graph_;
  keep_output_projections(projections);
  return on_each_rank(projections, only(Section::mixer_outputs));
}

ExchangePhase LayerSlicer::exchange(traces::Phase phase, traces::Wave wave, const RankTimes& packing) const {
  const traces::ExpertExchange action = exchange_of(job_, phase, tokens_, wave);
  const bool is_fused = fuses_with_experts(action.backend, job_.expert_waves);
  ExchangePhase result = {.shipment = request_of(groups_[0], action, traffic_, std::ranges::max(packing), is_fused),
                          .opens_batch = action.wave.index == 0};
  result.haul = flow_of(groups_[0], action, traffic_, result.shipment);
  for (std::size_t other = 1; other < groups_.size(); ++other)
    result.haul.join(flow_of(groups_[other], action, traffic_, result.shipment));
  return result;
}

Slice LayerSlicer::slice(traces::Wave wave) const {
  const RankTimes pack = on_each_rank(graph_, only(Section::pack));
  Slice slice;
  if (wave.index == 0) slice = {on_each_rank(graph_, only(Section::router)), pack};
  if (wave.index + 1 == wave.count) slice.sum = on_each_rank(graph_, only(Section::sum));

  const std::vector<traces::WaveLoad> loads = wave_loads(placement_, job_, tokens_, wave);
  traces::LayerGraph of_rank = graph_;
  std::vector<traces::Kernel> experts;
  std::vector<traces::Kernel> gather;
  for (int member = 0; member < job_.ep; ++member) {
    if (member == 0 || loads[member] != loads[member - 1]) {
      set_wave(of_rank, loads[member]);
      experts = kernels_of(of_rank, {Section::unpack, Section::experts}, job_, batch_);
      gather = kernels_of(of_rank, only(Section::gather), job_, batch_);
    }
    slice.experts.push_back(time_on(member, experts));
    slice.gather.push_back(time_on(member, gather));
  }
  slice.consignments = {exchange(traces::kDispatch, wave, pack), exchange(traces::kCombine, wave, slice.gather)};
  return slice;
}

}  // namespace hopcast::planner
