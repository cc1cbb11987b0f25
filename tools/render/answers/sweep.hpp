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
  std::optional<cost_models::BenchmarkPoint> best_allowed;  // of the choices that the library had
};

// `chooser` names the library or the engine that picks the algorithms.
Answer sweep_answer(const topology::Cluster& cluster, traces::CollectiveOp op, SweepMode mode,
                    const std::vector<SweepPoint>& sweep, std::string_view chooser);

}  // namespace hopcast::tools
