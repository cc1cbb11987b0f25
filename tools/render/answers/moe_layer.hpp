// What `moe` says.
#pragma once

#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// `has_model` says that the layer is of a whole model, whose parameters can be counted.
Answer layer_answer(const planner::MoeLayer& layer, const planner::LayerResult& result,
                    const traces::ByPhase<planner::PhaseTime>& alone, bool has_model);

}  // namespace hopcast::tools
