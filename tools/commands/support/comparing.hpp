// What `compare` does beside running a grid of variants.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// comparison_answer, and the file of --csv.
Answer present_comparison(Json json, const Request& request);

// Jobs that name their nodes, run together.
Answer compare_tenants(Request& request);

}  // namespace hopcast::tools
