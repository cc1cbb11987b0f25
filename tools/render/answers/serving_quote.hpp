// What `capacity` says of serving.
#pragma once

#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer serving_answer(const std::vector<planner::Offer>& offers, const planner::ServingGoal& goal,
                      const planner::ServingQuote& quote, bool is_interrupted);

}  // namespace hopcast::tools
