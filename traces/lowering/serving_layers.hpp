// The block of each part of a model in a step of inference.
#pragma once

#include "hopcast/traces/lowering/block_builder.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "hopcast/traces/lowering/trace_builder.hpp"

namespace hopcast::traces {

// For one micro-batch, or for a pair, whose last exchanges run on into the next block.
Block serving_block(const ShardedModel& model, TraceBuilder& trace, Part part);

// Waits for any exchange that earlier blocks left running.
void await_exchanges(BlockBuilder& out, const Job& job);

}  // namespace hopcast::traces
