// What `tune moe` says.
#pragma once

#include "hopcast/planner/moe/tuning.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer tuned_layer_answer(const planner::MoeLayer& layer, const planner::Tuning& tuning,
                          const planner::TuningOptions& options);

}  // namespace hopcast::tools
