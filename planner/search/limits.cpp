#include "hopcast/planner/search/limits.hpp"

#include <algorithm>

#include "hopcast/planner/search/candidates.hpp"

namespace hopcast::planner {

bool assumes_balanced_routing(const Scenario& scenario) {
  return scenario.model.experts.count > 0 && !scenario.job.serves() &&
         scenario.job.routing->skew == traces::Skew::balanced && !scenario.job_file.has("routing");
}

RoutingToFit::RoutingToFit(const Scenario& scenario) {
  if (!assumes_balanced_routing(scenario)) return;
  traces::RoutingSpec routing = *scenario.job.routing;
  routing.skew = traces::Skew::learned;
  learned_ = std::make_shared<traces::RoutingSpec>(std::move(routing));
}

traces::Job RoutingToFit::applied_to(traces::Job job) const {
  if (learned_) job.routing = learned_;
  return job;
}

SearchLimits::SearchLimits(const Scenario& scenario, std::size_t candidates,
                           const std::function<traces::Job(std::size_t)>& candidate_at, bool keeps_to_framework,
                           int gpus)
    : scenario_(scenario), hardware_(hardware_of(scenario.cluster)) {
  hardware_.gpus = gpus;
  if (!keeps_to_framework || scenario.job.serves()) return;

  // Each rule is taken on if that leaves something to choose from.
  std::size_t first_allowed = 0;
  for (FrameworkRule& rule : rules_of(scenario.job.framework)) {
    rules_.push_back(std::move(rule));
    std::size_t index = first_allowed;
    while (index < candidates && !allows_any_recompute(candidate_at(index))) ++index;
    if (index < candidates) {
      first_allowed = index;
    } else {
      rules_.pop_back();
    }
  }
}

bool SearchLimits::breaks(const traces::Job& job, const FrameworkRule& rule) const {
  return rule.broken_when.are_met_by({scenario_.model, job, hardware_});
}

bool SearchLimits::allows(const traces::Job& job) const {
  return std::ranges::none_of(rules_, [&](const FrameworkRule& rule) { return breaks(job, rule); });
}

bool SearchLimits::allows_any_recompute(const traces::Job& job) const {
  const auto broken = std::ranges::find_if(rules_, [&](const FrameworkRule& rule) { return breaks(job, rule); });
  if (broken == rules_.end()) return true;
  // Few rules concern recomputation, so the same one is likely to be broken again.
  return any_recompute(scenario_.model, job, scenario_.job_file,
                       [&](const traces::Job& each) { return !breaks(each, *broken) && allows(each); });
}

std::vector<traces::Job> SearchLimits::allowed_recomputes(const traces::Job& job) const {
  std::vector<traces::Job> jobs = with_each_recompute(scenario_.model, job, scenario_.job_file);
  std::erase_if(jobs, [&](const traces::Job& each) { return !allows(each); });
  return jobs;
}

}  // namespace hopcast::planner
