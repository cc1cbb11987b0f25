// How cost_models/data/fitted.json is made: in stages, each of which fits its own constants, from their guesses,
// and holds the others.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/validate/fitter.hpp"

namespace hopcast::validate {

enum class Stage { kernels, communication, experts, training, engines };
inline constexpr std::array<std::string_view, 5> kStageNames = {"kernels", "communication", "experts", "training",
                                                                "engines"};

std::vector<Observation> observations_for(Stage stage, const std::string& reference_folder);

// For several fits of one stage from the same profile, each on a part of the observations.
void find_dependencies(cost_models::Profile profile, Stage stage, std::vector<Observation>& observations);

std::vector<FittedConstant> fit_stage(cost_models::Profile& profile, Stage stage,
                                      const std::vector<Observation>& observations);

}  // namespace hopcast::validate
