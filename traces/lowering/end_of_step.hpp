#pragma once

#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

// A staggered step is timed by each stream's own operations, so its last waits count only if one follows them.
inline Block end_of_step() { return {{{"end of step", kComputeStream, Compute()}}}; }

}  // namespace hopcast::traces
