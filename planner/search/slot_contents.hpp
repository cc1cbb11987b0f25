#pragma once

#include <vector>

#include "hopcast/traces/job/job.hpp"

namespace hopcast::planner {

// One run of layers in a pipeline.
struct SlotContents {
  int stage = 0;
  // By variant of layer_parts(model): how many layers are recomputed as the job says, and how many are spared that.
  std::vector<int> layers;
  std::vector<int> spared;
  int unpaired = 0;  // backward passes of a long step that have no forward pass beside them
};

std::vector<SlotContents> slots_of(const traces::Model& model, const traces::Job& job);

}  // namespace hopcast::planner
