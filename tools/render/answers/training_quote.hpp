// What `capacity` says of training.
#pragma once

#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer training_answer(const std::vector<planner::Offer>& offers, const planner::TrainingGoal& goal,
                       std::optional<double> budget, const planner::TrainingQuote& quote, bool is_interrupted);

}  // namespace hopcast::tools
