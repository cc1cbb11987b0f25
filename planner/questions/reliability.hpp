// The time that a long run loses to checkpoints and failures.
#pragma once

#include "hopcast/sim/units.hpp"

namespace hopcast::planner {

struct Reliability {
  double failures_per_gpu_year = 0;  // each stops the whole job
  sim::Duration checkpoint = sim::seconds(60);
  sim::Duration restart = sim::seconds(600);
};

// In hours, as these may outlast the simulation's clock.
struct Goodput {
  double share = 1;  // of the wall time, that goes to steps which are kept
  double hours_between_checkpoints = 0;
  double hours_between_failures = 0;
};

// With checkpoints at the best interval.
Goodput goodput(const Reliability& reliability, int gpus);

}  // namespace hopcast::planner
