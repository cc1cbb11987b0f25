// A step during which GPUs and links change their speeds. Times count from the start of the step.
#pragma once

#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/topology/incidents.hpp"

namespace hopcast::planner {

// It takes none of the Shortcuts. NCCL's choices stay those of the machine without the changes.
Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
              const topology::SpeedChanges& changes, const Observer* observer = nullptr);

}  // namespace hopcast::planner
