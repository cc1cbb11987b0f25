// The strategies that a search chooses among.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "hopcast/traces/job/job_check.hpp"

namespace hopcast::planner {

// The keys that are varied, unless they are held.
input::Names searched_keys();

struct Candidates {
  // Each has the least recomputation that it may.
  std::vector<traces::Job> jobs;
  std::map<traces::Rule, int> broken;  // how many broke each rule
  std::optional<traces::Job> nearest;  // of those, the one that kept the most rules
};

// With `lossy`, it also tries 8-bit gradients, and under skewed routing, dropping tokens. Given the GPUs of a node or
// an NVLink domain, it also tries sharding within a few of those. With `keeps_to_framework`, it tries only the values
// that the job's framework has.
Candidates list_candidates(const traces::Model& model, const traces::Job& base, const input::Object& held, int gpus,
                           bool lossy = false, int gpus_per_node = 0, bool keeps_to_framework = true);
// The same, but each job goes to `take`, and none is kept.
Candidates list_candidates(const traces::Model& model, const traces::Job& base, const input::Object& held, int gpus,
                           bool lossy, int gpus_per_node, bool keeps_to_framework,
                           const std::function<void(const traces::Job&)>& take);

// The job with each amount of recomputation worth trying, from the least. More is only ever slower, so a search
// stops at the first that fits.
std::vector<traces::Job> with_each_recompute(const traces::Model& model, const traces::Job& job,
                                             const input::Object& held);
// Whether `accepts` any of those. It is asked in the same order.
bool any_recompute(const traces::Model& model, traces::Job job, const input::Object& held,
                   const std::function<bool(const traces::Job&)>& accepts);

// The keys of a job that a search chose or tuned, but for those that have no bearing on it.
input::Names chosen_keys(const traces::Job& job);

}  // namespace hopcast::planner
