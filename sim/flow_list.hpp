// Flows that are all known beforehand, so that nothing waits on when one of them finishes.
//
// Where many flows are coupled, as in an uneven all-to-all, each start and finish changes nearly every rate, and an
// exact run takes time quadratic in the flows. With a tolerance, such stretches are crossed in windows, each short
// beside the lifetime of every flow in it, and each solved once.
#pragma once

#include <functional>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

struct ListedFlow {
  Demand demand;
  double amount = 0;
  Duration start;
};

// A capacity may fall to zero, but must then rise again, and may never be more than it was at first.
struct CapacityChange {
  Duration time;
  ResourceId resource = kNone;
  double capacity = 0;
};

struct FlowList {
  std::vector<double> capacities;  // by resource
  std::vector<ListedFlow> flows;
  std::vector<CapacityChange> changes = {};
};

inline constexpr double kUsualTolerance = 0.01;

struct ListOptions {
  // No window is longer than this share of the time that any flow in it takes at its rate there. With zero, or with
  // flows of several priorities, every start and finish is solved for exactly.
  double tolerance = 0;
  std::function<void(double)> progress;  // told the share of the flows that have finished
};

struct Finishes {
  std::vector<Duration> times;  // by flow
  bool exact = true;            // no window was needed
};

Finishes finish_times(FlowList list, const ListOptions& options = {});

}  // namespace hopcast::sim
