#include "hopcast/planner/questions/uncertainty.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace hopcast::planner {
namespace {

// Gradients that are scattered over so many ranks for every micro-batch make a large group.
constexpr int kLargeGroup = 128;
// A step that waits for the host this much depends on a CPU that no file describes.
constexpr double kHostBoundShare = 0.1;

StepErrors read_errors() {
  const input::Object file = input::Object::parse(
#include "errors.json.inc"
      , "measured errors");
  const auto share = [](const input::Object& object, std::string_view key) {
    return object.number(key, {0, 1000}) / 100;
  };
  const input::Object ranges = file.object("ranges");
  StepErrors errors = {.step_time = share(file, "step time"),
                       .shape = share(file, "shape"),
                       .usual_range = share(ranges, "usual"),
                       .calibrated_range = share(ranges, "calibrated"),
                       .difference = share(file, "difference"),
                       .fit_scale = share(file, "fit scale"),
                       .stray_fits = share(file, "stray fits")};
  for (std::size_t doubt = 0; doubt < kDoubtNames.size(); ++doubt)
    errors.range_with[doubt] = share(ranges, kDoubtNames[doubt]);
  return errors;
}

cost_models::Basis least_basis(const Scenario& scenario, std::string_view constant) {
  cost_models::Basis least = cost_models::Basis::calibrated;
  for (const topology::NodeGroup& group : scenario.cluster.spec().groups) {
    const std::size_t index = scenario.profile.index_of(constant, name_of(group.type.gpu(0).generation));
    least = std::min(least, scenario.profile.constants()[index].basis);
  }
  return least;
}

}  // namespace

StepErrors measured_errors() {
  static const StepErrors kErrors = read_errors();
  return kErrors;
}

cost_models::Basis compute_basis(const Scenario& scenario) { return least_basis(scenario, "kernel.sustained_share"); }

bool has_guessed_gpu(const Scenario& scenario) {
  return std::min(compute_basis(scenario), least_basis(scenario, "gemm.peak_share")) == cost_models::Basis::guessed;
}

std::string kind_of_step(const Scenario& scenario, const traces::Job& job) {
  return fmt::format("{} {} {}", name_of(scenario.cluster.gpu(0).generation), job.framework.name,
                     scenario.model.experts.count > 0 ? "experts" : "dense");
}

StepRange step_range(const Scenario& scenario, const Prediction& prediction) {
  const traces::Job& job = prediction.job;
  const StepErrors errors = measured_errors();
  StepRange range = {.is_calibrated = scenario.profile.measured_steps().contains(kind_of_step(scenario, job))};
  const auto doubt_if = [&](Doubt doubt, bool applies) {
    if (applies) range.doubts.push_back(doubt);
  };
  // One measured step says nothing of how a larger group, or a smaller micro-batch, will fare.
  doubt_if(Doubt::large_groups, job.shards(traces::kGradientState, scenario.cluster.gpu_count()) >= kLargeGroup);
  doubt_if(Doubt::host_bound, prediction.step.split.host > prediction.step.time * kHostBoundShare);
  if (!range.is_calibrated) {
    doubt_if(Doubt::experts, scenario.model.experts.count > 0);
    doubt_if(Doubt::guessed_gpu, least_basis(scenario, "gemm.peak_share") == cost_models::Basis::guessed);
    doubt_if(Doubt::own_code, !job.framework.fused_elementwise);
  }
  const auto range_with = [&](Doubt doubt) { return errors.range_with[static_cast<int>(doubt)]; };
  std::ranges::stable_sort(range.doubts, std::greater(), range_with);
  range.error = range.is_calibrated ? errors.calibrated_range : errors.usual_range;
  if (!range.doubts.empty()) range.error = std::max(range.error, range_with(range.doubts[0]));
  return range;
}

double likely_error(const Scenario& scenario) { return step_range(scenario, {scenario.job}).error; }

bool is_tie(sim::Duration a, sim::Duration b) {
  return std::max(a, b) / std::min(a, b) <= 1 + measured_errors().difference;
}

double fit_probability(const Memory& memory) {
  double least_room = sim::kUnlimited;
  for (const StageMemory& stage : memory.stages)
    least_room = std::min(least_room, std::log(stage.capacity / (stage.allocated() + stage.reserve)));
  const StepErrors errors = measured_errors();
  const double by_margin = 1 / (1 + std::exp(-least_room / errors.fit_scale));
  return errors.stray_fits + (1 - 2 * errors.stray_fits) * by_margin;
}

}  // namespace hopcast::planner
