// Peak memory where PyTorch's DDP or FSDP2 holds the weights and gradients.
#pragma once

#include "hopcast/planner/part_sizes.hpp"

namespace hopcast::planner {

// Without the reserve and the capacity. `parts` is by slot.
StageMemory native_stage_memory(const traces::Model& model, const traces::Job& job, int gpus,
                                const std::vector<std::vector<traces::Part>>& parts, const PartSizes& sizes, int stage);

}  // namespace hopcast::planner
