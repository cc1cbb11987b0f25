// What a search holds its plans to, beyond the keys that it was given.
#pragma once

#include "hopcast/planner/frameworks/rules.hpp"
#include "hopcast/planner/scenario.hpp"

namespace hopcast::planner {

// Whether the job has experts whose load nobody has stated, so that it is taken to be even.
bool assumes_balanced_routing(const Scenario& scenario);

// Where even routing was assumed, a plan must still fit in memory under a real router's imbalance.
class RoutingToFit {
 public:
  explicit RoutingToFit(const Scenario& scenario);

  traces::Job applied_to(traces::Job job) const;

 private:
  std::shared_ptr<const traces::RoutingSpec> learned_;  // shared, so that its samples are drawn once
};

// Refers to the scenario.
class SearchLimits {
 public:
  // A rule that none of the candidates keeps follows from the keys that are held, and so is waived. The candidates are
  // for `gpus` GPUs of the scenario's kind.
  SearchLimits(const Scenario& scenario, std::size_t candidates,
               const std::function<traces::Job(std::size_t)>& candidate_at, bool keeps_to_framework, int gpus);

  bool allows(const traces::Job& job) const;
  // Whether it allows the job with some amount of recomputation.
  bool allows_any_recompute(const traces::Job& job) const;
  // Those of with_each_recompute that it allows.
  std::vector<traces::Job> allowed_recomputes(const traces::Job& job) const;

 private:
  bool breaks(const traces::Job& job, const FrameworkRule& rule) const;

  const Scenario& scenario_;
  Hardware hardware_;
  std::vector<FrameworkRule> rules_;
};

}  // namespace hopcast::planner
