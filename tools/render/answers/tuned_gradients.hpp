// What `tune gradients` says.
#pragma once

#include "hopcast/planner/tuning/job_tuning.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// `changes` are the flags that turn the job as given into the best.
Answer tuned_gradients_answer(const planner::Scenario& scenario, const planner::JobTuning& tuning,
                              const std::vector<std::string>& changes);

}  // namespace hopcast::tools
