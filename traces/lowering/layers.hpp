// The block of each part of a model in a training step, for one micro-batch on one rank.
#pragma once

#include "hopcast/traces/job/schedule.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "hopcast/traces/lowering/trace_builder.hpp"

namespace hopcast::traces {

// A backward pass includes any recomputation.
Block part_block(const ShardedModel& model, TraceBuilder& trace, Part part, PassKind kind);

// One micro-batch's forward pass through an expert layer and another's backward pass, in the order of figure 4 of
// arXiv:2412.19437: each one's exchanges run beside the other's compute.
Block paired_layer_block(const ShardedModel& model, TraceBuilder& trace, Part forward_layer, Part backward_layer);

}  // namespace hopcast::traces
