// `--trace`: a recorded job in the place of a model and a strategy.
#pragma once

#include "hopcast/planner/tracing/recorded.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

std::vector<Flag> recording_flags();
// For a request without --trace.
void refuse_recording_flags(const Request& request);

Answer simulate_recording(Request& request);

}  // namespace hopcast::tools
