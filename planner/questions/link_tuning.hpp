// The best way to run one copy, and one collective at each size.
#pragma once

#include <optional>
#include <vector>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/cost_models/links/copy.hpp"

namespace hopcast::planner {

struct CopyTrial {
  cost_models::CopyRequest request;
  cost_models::CopyResult result;
};

struct CopyTuning {
  std::vector<CopyTrial> trials;  // the first is the request as given
  std::size_t best = 0;           // the plainest within 1% of the fastest
};

// Tries every path, engine, chunk size and stream count, but for those that `held` has.
CopyTuning tune_copy(const cost_models::Machine& machine, const cost_models::CopyRequest& given,
                     const input::Object& held);

struct TunedSize {
  cost_models::BenchmarkPoint usual;  // NCCL's own choice
  cost_models::BenchmarkPoint best;

  // A smaller gain is well within the model's error, and not worth overruling NCCL for.
  bool overrules() const { return usual.time > best.time * 1.05; }
};

// Among what a tuner plugin can choose: what NCCL's version and settings allow, with no more channels than it has set
// up or would use at that size.
std::vector<TunedSize> tune_collective(const cost_models::Platform& platform, traces::CollectiveOp op,
                                       const std::vector<sim::Bytes>& sizes, const cost_models::BenchmarkOptions& held);

// The lines of a tuner plugin's table for the sizes at which NCCL is overruled. `sizes` rise. Each speaks for those up
// to half-way to its neighbours, and no farther than half of itself.
std::string plugin_rows(traces::CollectiveOp op, const std::vector<TunedSize>& sizes,
                        const cost_models::CommunicatorLayout& comm);

}  // namespace hopcast::planner
