// What `plan` says of a search.
#pragma once

#include "hopcast/planner/search/search.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer plans_answer(const planner::Scenario& scenario, const planner::SearchResult& result);

// For a result that has only its `closest`. `advice` lists what would make that fit.
Answer no_fit_answer(const planner::Scenario& scenario, const planner::SearchResult& result,
                     const std::vector<std::string>& advice);

}  // namespace hopcast::tools
