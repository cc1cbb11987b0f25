#pragma once

#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/lowering/parts.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

// What a job's software settles at run time, from the machine.
struct Arrangement {
  int gpus_per_node = 8;
  double deferred = 0;             // the share of the gradient buckets that wait for the next step
  std::vector<int> micro_batches;  // by replica; empty for an even deal
  bool stolen = false;             // those over an even deal are fetched from other replicas
};

// One step in the steady state, for a job that breaks no rule of job_check.hpp.
Trace generate_trace(const Model& model, const Job& job, int gpus, const Arrangement& arrangement = {});

// The forward and backward pass of one of the model's commonest layers, on the ranks of the first stage alone.
// In serving it is the forward pass, timed by the compute stream, since a pair's last exchange runs on into the next
// layer.
Trace layer_trace(const Model& model, const Job& job, int gpus);

}  // namespace hopcast::traces
