// Which ranks form each group. Ranks are numbered by the job's rank order, and the experts are laid over each
// pipeline stage's ranks in rising order: expert_tp varies fastest, then ep, then their replicas.
#pragma once

#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

class Layout {
 public:
  Layout(const Job& job, int gpus);

  int coordinate(Rank rank, Dimension dimension) const { return rank / strides_[dimension] % sizes_[dimension]; }
  int stage(Rank rank) const;
  std::vector<Rank> ranks_of(int stage) const;

  // Each of these lists its groups one after another.
  std::vector<Rank> groups_along(Dimension dimension) const;
  // Of `size` ranks that lie `stride` apart among those of a pipeline stage.
  std::vector<Rank> expert_groups(int size, int stride) const;
  // The same among the replicas of a family's weights.
  std::vector<Rank> data_groups(Family family, int size, int stride) const;
  // Each rank of one stage with its counterpart in another. From a stage to itself, DualPipe's two halves.
  std::vector<Rank> pairs(int from, int to) const;

 private:
  int position(int stage, int half) const { return half == 0 ? stage : sizes_[kPipeline] - 1 - stage; }
  Rank nth_at(int position, int index) const;

  std::array<int, kDimensionNames.size()> sizes_;
  std::array<int, kDimensionNames.size()> strides_ = {};
  int width_;  // ranks at one position of the pipeline
  int halves_;
  int expert_ranks_;
};

}  // namespace hopcast::traces
