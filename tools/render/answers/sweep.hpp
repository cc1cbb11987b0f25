// What `collective` says.
#pragma once

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// Who picks the algorithm. `all` is the library's choice, with every other beside it.
enum class SweepMode { automatic, given, best, all };

struct SweepPoint {
  cost_models::BenchmarkPoint chosen;
  std::vector<cost_models::BenchmarkPoint> alternatives;
};

Answer sweep_answer(const topology::Cluster& cluster, traces::CollectiveOp op, SweepMode mode,
                    const std::vector<SweepPoint>& sweep);

}  // namespace hopcast::tools
