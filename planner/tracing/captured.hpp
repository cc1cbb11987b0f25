// What a captured script's operators and memory come to on a cluster, apart from its replay.
#pragma once

#include "hopcast/cost_models/platform.hpp"
#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::planner {

// Of the rank with the least headroom.
struct CapturedFit {
  traces::Rank rank = 0;
  traces::CapturedMemory memory;
  sim::Bytes reserve;  // outside the allocator's count: the runtime, and fragmentation
  sim::Bytes capacity;

  // Negative if it does not fit.
  sim::Bytes headroom() const { return capacity - memory.most - reserve; }
  bool fits() const { return headroom() >= sim::Bytes(); }
};

struct OperatorTime {
  std::string name;
  double share = 0;  // of all the kernels' time
  bool is_by_bytes = false;
};

struct CapturedFigures {
  CapturedFit fit;
  sim::Bytes peak;                      // of a step, on the fullest rank
  double by_bytes_share = 0;            // of all the kernels' time
  std::vector<OperatorTime> operators;  // the longest first
};

// `trace` is the recording's. Throws input::Error if a GPU cannot run its arithmetic.
CapturedFigures captured_figures(const traces::Recording& recording, const traces::Trace& trace,
                                 const cost_models::Platform& platform);

// Throws input::Error if the GPU has no tensor cores for a precision that the recording's operators use.
void require_precisions(const traces::Recording& recording, const topology::Gpu& gpu);

}  // namespace hopcast::planner
