// What `simulate` and `compare` say of a recording on a cluster.
#pragma once

#include "hopcast/planner/tracing/captured.hpp"
#include "hopcast/planner/tracing/recorded.hpp"
#include "hopcast/planner/tracing/rescaling.hpp"
#include "hopcast/tools/render/answer.hpp"
#include "hopcast/traces/recorded/summary.hpp"

namespace hopcast::tools {

// A recording and its replay, side by side.
struct Replayed {
  const traces::Recording& recording;
  traces::Summary summary;
  planner::RecordedPrediction prediction;
  int ranks = 0;
  std::optional<planner::CapturedFigures> captured;
  planner::Rescaled rescaled;

  double calls_share() const { return 1.0 / recording.steps / ranks; }
};

Answer replay_answer(const Replayed& replayed, const topology::Cluster& cluster);

// The figures of a variant in a comparison.
Json replay_row(const Replayed& replayed);

}  // namespace hopcast::tools
