// What `traffic` says.
#pragma once

#include "hopcast/cost_models/links/traffic.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer traffic_answer(const cost_models::Machine& machine, const std::vector<cost_models::TrafficFlow>& flows,
                      const cost_models::TrafficResult& result);

}  // namespace hopcast::tools
