// An MoE layer and its settings, in words and as JSON.
#pragma once

#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// As flags' keys, which read back as the same setting.
Json to_json(const planner::LayerSetting& setting);
Json to_json(const planner::LayerResult& result);

// The cluster, the model and the routing.
std::string layer_lines(const planner::MoeLayer& layer);
// "aggregated by host-bounce, flushed at 1 MiB, 4 at once; 4 waves"
std::string setting_name(const planner::LayerSetting& setting);

}  // namespace hopcast::tools
