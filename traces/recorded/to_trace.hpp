// A recording as a trace to replay: compute and the host keep their times, and communication loses its own.
#pragma once

#include <functional>

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

// All its steps, one after another. A rank arrives at a message when the operation before it on its stream
// ends. Throws input::Error if the ranks disagree, and warns of messages that keep their recorded time.
Trace to_trace(const Recording& recording, int ranks, std::vector<std::string>& warnings);

// The time that an activity whose operator is known takes on another GPU.
using Rescaling = std::function<sim::Duration(const Activity&)>;
Trace to_trace(const Recording& recording, int ranks, std::vector<std::string>& warnings, Rescaling rescaled);

// Selects the constants of a captured script, which launches one kernel for each operator.
inline constexpr const char* kCapturedFramework = "captured";

}  // namespace hopcast::traces
