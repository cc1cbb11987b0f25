#pragma once

#include "hopcast/traces/job.hpp"
#include "hopcast/traces/model.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

// One step in the steady state, for a job that breaks no rule of job_check.hpp. Each pipeline stage has one program.
// Ranks are in Megatron's order: tp varies fastest, then dp, then pp.
Trace generate_trace(const Model& model, const Job& job, int gpus);

}  // namespace hopcast::traces
