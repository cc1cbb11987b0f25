// Runs a trace on a machine.
#pragma once

#include <array>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/cost_models/platform.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::planner {

// Tasks in one replay, or with `exact`, five times as many flows.
inline constexpr double kMostOperations = 4e7;

struct TooLarge : input::Error {
  using input::Error::Error;
};

// `unfolded` simulates every rank; `exact` also runs every collective and expert exchange chunk by chunk. `complete`
// folds too, but a prediction then takes none of the Shortcuts.
enum class Fidelity { folded, unfolded, exact, complete };

template <class T>
using ByAxis = std::array<T, traces::kAxisNames.size()>;

// The parts add up to the step.
struct TimeSplit {
  sim::Duration compute;          // with any slowing by communication kernels beside it
  ByAxis<sim::Duration> exposed;  // communication that compute waits for
  sim::Duration bubble;           // waiting for other ranks' work
  sim::Duration host;             // waiting for the host to launch

  sim::Duration of(traces::Axis axis) const { return exposed[static_cast<int>(axis)]; }
  // Waiting for samples is not communication.
  sim::Duration communication() const {
    return std::accumulate(exposed.begin(), exposed.end(), sim::Duration()) - of(traces::Axis::input);
  }
};

// Means over the ranks.
struct AxisTraffic {
  sim::Duration busy;                 // hidden or exposed
  sim::Duration alone;                // what that would be with the links to itself
  sim::Bytes sent;                    // as nccl-tests' busbw counts it
  double late = 0;                    // the share of its bytes that arrived after compute needed them
  std::optional<traces::Axis> rival;  // which puts the most on its busiest link
  std::string shared_link;            // the kind of that link

  // Of the operation that takes the most time.
  std::string_view op;
  std::string_view way;
  sim::Bytes size;
  cost_models::Choice choice;
  std::string limit;
};

// One for each kind of link in use.
struct LinkUse {
  std::string kind;
  sim::Bytes carried;      // by all of them, headers included
  double utilisation = 0;  // of the busiest, over the step
};

// What a prediction of a large step left out. Each is zero where nothing was. docs/performance.md gives their errors.
struct Shortcuts {
  int micro_batches = 0;     // of the longer of the two short steps that it is extrapolated from
  int replicas = 0;          // that were simulated, each alone, for their flaws or hashed routes
  double excess = 0;         // the share of the step by which hashed routes may make it too long
  double shortfall = 0;      // and by which flaws in several replicas may make it too short
  bool links_alike = false;  // under uneven routing, each link carries as much as the busiest that does the same job
};

struct Replay {
  sim::Duration time;
  TimeSplit split;          // the mean over the ranks
  TimeSplit critical_path;  // has no bubble
  ByAxis<AxisTraffic> traffic;
  std::vector<LinkUse> links;  // the busiest first
  int simulated_ranks = 0;
  std::vector<sim::Duration> ends;  // by program
  Shortcuts shortcuts = {};
  double memory_bound_share = 0;  // of the split's compute

  // The mean rank's compute is these two: kernels that the GPU's memory bandwidth limits, and all the others.
  sim::Duration memory_bound() const { return split.compute * memory_bound_share; }
  sim::Duration arithmetic() const { return split.compute - memory_bound(); }
};

// Throws TooLarge past kMostOperations, and sim::Deadlock if the trace cannot finish.
Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity = Fidelity::folded);

class PriceBook;
// With the groups that earlier replays have priced.
Replay replay(const traces::Trace& trace, PriceBook& book, Fidelity fidelity = Fidelity::folded);

struct Jitter {
  double deviation = 0;  // of the logarithm of a GPU's speed
  int steps = 0;
  int seed = 0;
};

// In each step every GPU draws a speed, and a folded class of ranks runs at that of its slowest.
std::vector<sim::Duration> sample_steps(const traces::Trace& trace, const cost_models::Platform& platform,
                                        Fidelity fidelity, Jitter jitter);

}  // namespace hopcast::planner
