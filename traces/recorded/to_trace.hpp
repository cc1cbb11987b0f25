// A recording as a trace to replay: compute and the host keep their times, and communication loses its own.
#pragma once

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

// All its steps, one after another. A rank arrives at a message when the operation before it on its stream
// ends. Throws input::Error if the ranks disagree, and warns of messages that keep their recorded time.
Trace to_trace(const Recording& recording, int ranks, std::vector<std::string>& warnings);

}  // namespace hopcast::traces
