// How far a simulated run usually is from a real one, going by published runs that the constants had not seen.
#pragma once

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/topology/gpu.hpp"

namespace hopcast::serving {

// As shares. Each is the mean over the sources of their median errors.
struct UsualErrors {
  double throughput = 0;
  double tpot = 0;
  double ttft = 0;

  // What four runs in five are within, if the errors are normal: those are within 1.28 deviations, and half of all runs
  // within 0.67.
  double throughput_range() const { return throughput * 1.2816 / 0.6745; }
};

UsualErrors usual_errors();

// Whether no run on the GPU's generation stands behind its constants.
bool is_guessed(const topology::Gpu& gpu, const cost_models::Profile& profile);

}  // namespace hopcast::serving
