#include "hopcast/planner/tracing/rescaling.hpp"

#include <algorithm>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/replay/task_factory.hpp"
#include "hopcast/planner/tracing/captured.hpp"
#include "hopcast/topology/import/products.hpp"

namespace hopcast::planner {
namespace {

using cost_models::KernelModel;

topology::Gpu gpu_in_catalogue(const std::string& name) {
  const input::Object owner = input::Object("the recording").with_text("gpu", name, "the recording's GPU");
  return topology::read_gpu(topology::gpu_entry(owner, topology::gpu_catalogue()));
}

// The bytes that a kernel moved are taken from its time, which also holds for operators that touch only a part of
// their tensors.
double memory_bound_ratio(sim::Duration recorded, const KernelModel& from, const KernelModel& to) {
  const sim::Bytes sample = sim::gibibytes(1);
  const sim::Duration fixed = from.time(traces::MemoryBound{});
  const sim::Duration moving = std::max(recorded, fixed) - fixed;
  const traces::MemoryBound kernel = {sample * (moving / from.time(traces::MemoryBound{sample, 0}))};
  return to.time(kernel) / from.time(kernel);
}

double share_with_shapes(const traces::Recording& recording) {
  double all = 0;
  double known = 0;
  for (const traces::RankRecord& rank : recording.ranks) {
    for (const traces::Activity& activity : rank.activities) {
      all += activity.message < 0 ? activity.time.seconds() : 0;
      known += activity.call >= 0 ? activity.time.seconds() : 0;
    }
  }
  return all > 0 ? known / all : 0;
}

}  // namespace

Rescaled rescale(const traces::Recording& recording, const cost_models::Platform& platform) {
  const std::string& product = recording.ranks[0].gpu;
  const std::string name = product.empty() ? "" : topology::catalogue_name(product);
  if (name.empty()) return {};
  const topology::Gpu source = gpu_in_catalogue(name);
  const topology::Gpu& target = platform.cluster().gpu(0);
  if (source == target) return {ComputeBasis::same_gpu, name};

  const cost_models::Profile& profile = platform.machine().profile();
  const KernelModel from(source, profile, traces::kCapturedFramework);
  const KernelModel to(target, profile, traces::kCapturedFramework);
  std::vector<std::optional<double>> ratios;  // by operator, for those with arithmetic
  for (int id = 0; id < recording.operators.size(); ++id) {
    const traces::Compute compute = {arithmetic_of(recording.operators[id])};
    ratios.emplace_back();
    if (!compute.kernels.empty()) ratios.back() = compute_time(compute, to) / compute_time(compute, from);
  }
  require_precisions(recording, target);
  const auto time_of = [=](const traces::Activity& activity) {
    const std::optional<double>& ratio = ratios[activity.call];
    return activity.time * (ratio ? *ratio : memory_bound_ratio(activity.time, from, to));
  };
  return {ComputeBasis::rescaled, name, share_with_shapes(recording), time_of};
}

}  // namespace hopcast::planner
