// Works out what each kernel waited for, which a profiler's trace mostly leaves unsaid. docs/traces.md has the rules.
#pragma once

#include "hopcast/traces/kineto/events.hpp"

namespace hopcast::traces {

// What the host launched from `begin` to `end`, in the file's microseconds. The file has the events of one GPU.
RankRecord order_events(KinetoFile file, double begin, double end, Recording& recording);

}  // namespace hopcast::traces
