// A replay in Chrome's trace-event format, which Perfetto opens, laid out as PyTorch's profiler lays out a GPU.
#pragma once

#include <string>

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/topology/incidents.hpp"

namespace hopcast::planner {

// Throws input::Error for more than a viewer could open.
std::string timeline_json(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity);
std::string timeline_json(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
                          const topology::SpeedChanges& changes);

}  // namespace hopcast::planner
