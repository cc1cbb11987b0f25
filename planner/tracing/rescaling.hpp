// Recorded compute on another GPU than the one that ran it.
#pragma once

#include "hopcast/cost_models/platform.hpp"
#include "hopcast/traces/recorded/to_trace.hpp"

namespace hopcast::planner {

enum class ComputeBasis {
  same_gpu,
  unknown_gpu,  // the recording names none, or none that is in the catalogue
  rescaled,     // as far as it has shapes
};

struct Rescaled {
  ComputeBasis basis = ComputeBasis::unknown_gpu;
  std::string recorded_gpu;  // in the catalogue
  double share = 0;          // of the recorded compute time, that has shapes
  traces::Rescaling time_of;
};

// Each kernel's time is multiplied by what the compute model gives for the two GPUs. The result refers to the
// recording.
Rescaled rescale(const traces::Recording& recording, const cost_models::Platform& platform);

}  // namespace hopcast::planner
