// A comparison of deployments, from its rows alone, so that the rows of several runs can be merged.
#pragma once

#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// `json` has "variants", each with its "index", its "values", and an "error" or the figures of a run.
Answer serving_comparison_answer(Json json);

std::string serving_comparison_csv(const Json& variants);

}  // namespace hopcast::tools
