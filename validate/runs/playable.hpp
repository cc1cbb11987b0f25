// The part of a trace that the probe can play on so many GPUs.
#pragma once

#include <set>

#include "hopcast/traces/trace.hpp"

namespace hopcast::validate {

// The first `ranks` ranks. Each operation of compute is one GEMM or one memory-bound kernel, and each exchange is
// a collective, a message or a copy of one rank. What was left out or stood in for is added to `unconfirmed`.
traces::Trace playable_part(const traces::Trace& trace, int ranks, std::set<std::string>& unconfirmed);

// What validate/probe/player.cpp does beyond its script. It sends a small header before each message, and its compute
// goes without the SMs that wait for those.
traces::Trace with_message_headers(traces::Trace trace);

}  // namespace hopcast::validate
