// The strategies that a search chooses among.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "hopcast/traces/job_check.hpp"

namespace hopcast::planner {

struct Candidates {
  // Those of one tp and pp are adjacent. Each has the least recomputation that it may.
  std::vector<traces::Job> jobs;
  std::map<traces::Rule, int> broken;  // how many broke each rule
  std::optional<traces::Job> nearest;  // of those, the one that kept the most rules
};

// Varies tp, pp, micro_batch, virtual_stages, zero and sequence_parallel, except those that `held` has.
Candidates list_candidates(const traces::Model& model, const traces::Job& base, const input::Object& held, int gpus);

// The job with each amount of recomputation worth trying, from the least. More is only ever slower, so a search
// stops at the first that fits.
std::vector<traces::Job> with_each_recompute(const traces::Job& job, const input::Object& held);

}  // namespace hopcast::planner
