// One step of inference: a prefill of whole prompts, or one more token for every request. docs/models/serving.md
// describes it.
#pragma once

#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/model/model.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

Trace serving_trace(const Model& model, const Job& job, int gpus);

// The largest micro-batch that leaves one, or a pair, for every stage. A prefill takes at most 16,384 tokens at a time,
// which already fill the GPU.
int served_micro_batch(const Job& job, int gpus);

// Micro-batches, or pairs of them, that pass through the pipeline one after another.
int serving_rounds(const Job& job, int gpus);

}  // namespace hopcast::traces
