#include "hopcast/validate/default_profile.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <tbb/parallel_for.h>

#include "hopcast/validate/linear_response.hpp"
#include "hopcast/validate/reference.hpp"

namespace hopcast::validate {
namespace {

Stage stage_of(const cost_models::Constant& constant) {
  const auto begins_with_any = [&](const input::Names& prefixes) {
    return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return constant.name.starts_with(prefix); });
  };
  if (begins_with_any({"kernel.elementwise_share", "kernel.sustained_share", "kernel.library_share",
                       "kernel.narrow_sustained_gain", "gemm.geforce_peak_share", "gemm.fine_scale_share",
                       "attention.backward_speed", "attention.flash", "attention.cudnn_speed", "attention.fp8_gain",
                       "attention.training_ramp_blocks", "host.launch_us", "host.collective_us", "host.pass_us",
                       "host.routing_us", "host.counts_us", "job.", "memory."})) {
    return Stage::training;
  }
  if (begins_with_any({"gemm.grouped_ramp_depth", "gemm.fp4_gain"})) return Stage::grouped_gemms;
  if (begins_with_any({"serving."})) return Stage::serving;
  if (begins_with_any({"engine."})) return Stage::engines;
  if (begins_with_any({"deepep.", "experts."})) return Stage::experts;
  return begins_with_any({"kernel.", "gemm.", "attention."}) ? Stage::kernels : Stage::communication;
}

void reset_to_guesses(cost_models::Profile& profile, Stage stage) {
  const cost_models::Profile guesses = cost_models::Profile::guesses();
  for (std::size_t index = 0; index < guesses.constants().size(); ++index) {
    const cost_models::Constant& guess = guesses.constants()[index];
    if (stage_of(guess) == stage) profile.set(index, guess.value, guess.basis);
  }
}

FitOptions options_of(Stage stage) {
  constexpr double kStaleMove = 0.03;
  return {
      .is_free =
          [stage](const cost_models::Constant& constant) { return stage_of(constant) == stage && !constant.is_anchor; },
      .basis = cost_models::Basis::fitted,
      .stale_move = stage == Stage::communication || stage == Stage::training ? kStaleMove : 0};
}

// A constant that only one source moves would take up that source's quirks, so it keeps its guess.
void hold_those_of_one_source(std::vector<Observation>& observations) {
  std::map<std::size_t, std::set<std::string>> sources;
  for (const Observation& observation : observations) {
    for (const std::size_t index : observation.depends_on.value()) sources[index].insert(observation.source);
  }
  for (Observation& observation : observations)
    std::erase_if(observation.depends_on.value(), [&](std::size_t index) { return sources[index].size() < 2; });
}

// An observation whose dependencies are known is a linear response already, and is left as it is.
void take_linear_responses(std::vector<Observation>& observations, const cost_models::Profile& profile) {
  tbb::parallel_for(std::size_t(), observations.size(), [&](std::size_t i) {
    if (!observations[i].depends_on)
      observations[i] = linear_response(observations[i], profile, options_of(Stage::serving));
  });
}

}  // namespace

std::vector<Observation> observations_for(Stage stage, const std::string& reference_folder) {
  if (stage == Stage::serving) {
    std::vector<Observation> observations = serving_observations(reference_folder);
    for (Observation& table : served_kernel_observations(reference_folder)) observations.push_back(std::move(table));
    return observations;
  }
  if (stage == Stage::kernels) return kernel_observations(reference_folder);
  if (stage == Stage::grouped_gemms) return grouped_gemm_observations(reference_folder);
  if (stage == Stage::experts) return moe_observations(reference_folder);
  if (stage == Stage::engines) return engine_observations(reference_folder);
  if (stage == Stage::training) return training_observations(reference_folder);
  std::vector<Observation> observations = transfer_observations(reference_folder);
  for (Observation& sweep : collective_observations(reference_folder)) observations.push_back(std::move(sweep));
  return observations;
}

void find_dependencies(cost_models::Profile profile, Stage stage, std::vector<Observation>& observations) {
  if (stage == Stage::serving) return take_linear_responses(observations, profile);
  reset_to_guesses(profile, stage);
  find_dependencies(profile, observations, options_of(stage));
  tbb::parallel_for(std::size_t(), observations.size(),
                    [&](std::size_t i) { observations[i] = through_surrogate(observations[i], profile); });
}

std::vector<FittedConstant> fit_stage(cost_models::Profile& profile, Stage stage,
                                      const std::vector<Observation>& observations) {
  std::vector<Observation> examined = observations;
  if (stage == Stage::serving) take_linear_responses(examined, profile);
  reset_to_guesses(profile, stage);
  find_dependencies(profile, examined, options_of(stage));
  if (stage == Stage::training) hold_those_of_one_source(examined);
  return fit(profile, examined, options_of(stage));
}

}  // namespace hopcast::validate
