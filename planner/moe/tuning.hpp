// Searches for the fastest setting of an MoE layer, one knob at a time, until no knob helps.
#pragma once

#include "hopcast/planner/moe/layer.hpp"

namespace hopcast::planner {

struct TuningOptions {
  input::Object held;                        // a knob whose key is here keeps its value
  std::optional<sim::Duration> max_latency;  // of the 99th percentile of tokens
  std::function<void(double)> progress;
};

struct Trial {
  std::string value;  // of the knob, in words
  LayerResult result;
};

// One knob over its values, with the others at their best.
struct Sweep {
  std::string knob;
  std::vector<Trial> trials;
  bool is_scale = false;  // its values rise, so that a run of them is a range
};

struct Rung {
  std::string knob;
  Trial trial;
};

struct Tuning {
  std::vector<LayerResult> back_ends;  // the best setting of each, the best first
  std::vector<Sweep> sweeps;           // around the best
  std::vector<Trial> curve;            // of the aggregated back end's threshold; empty if either is held
  std::vector<Rung> ladder;            // from the naive setting to the best

  const LayerResult& best() const { return back_ends[0]; }
};

bool meets(const LayerResult& result, const TuningOptions& options);

// If no setting meets the latency limit, the best is the one that comes closest.
Tuning tune(const MoeLayer& layer, const TuningOptions& options);

}  // namespace hopcast::planner
