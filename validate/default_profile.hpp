// How cost_models/data/fitted.json is made: in stages, each of which fits its own constants, from their guesses,
// and holds the others.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/validate/fitter.hpp"

namespace hopcast::validate {

enum class Stage { kernels, communication, experts, training, engines, grouped_gemms, serving };
inline constexpr std::array<std::string_view, 7> kStageNames = {"kernels", "communication", "experts", "training",
                                                                "engines", "grouped-gemms", "serving"};

std::vector<Observation> observations_for(Stage stage, const std::string& reference_folder);

// For several fits of one stage from the same profile, each on a part of the observations. Any surrogates take the
// place of what they stand for, scaled at the guesses, so that no fit learns anything from the others. Serving runs
// are replaced by their linear response about the given profile.
void find_dependencies(cost_models::Profile profile, Stage stage, std::vector<Observation>& observations);

std::vector<FittedConstant> fit_stage(cost_models::Profile& profile, Stage stage,
                                      const std::vector<Observation>& observations);

}  // namespace hopcast::validate
