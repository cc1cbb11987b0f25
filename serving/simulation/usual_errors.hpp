// How far a simulated run usually is from a real one, going by published runs that the constants had not seen.
#pragma once

namespace hopcast::serving {

// As shares. Each is the mean over the sources of their median errors.
struct UsualErrors {
  double throughput = 0;
  double tpot = 0;
  double ttft = 0;
};

UsualErrors usual_errors();

}  // namespace hopcast::serving
