#include "hopcast/tools/commands/support/framework_limits.hpp"

namespace hopcast::tools {
namespace {

std::vector<planner::FrameworkRule> rules_broken_by(const planner::Scenario& scenario, const traces::Job& job) {
  return planner::broken_rules(job.framework, {scenario.model, job, planner::hardware_of(scenario.cluster)});
}

}  // namespace

Flag no_limits_flag() { return {kNoLimitsFlag, "", "Also allow what the framework cannot run"}; }

bool keeps_to_framework(const Request& request) { return !request.flags.flag(kNoLimitsFlag, false); }

Json broken_rules_json(const planner::Scenario& scenario, const traces::Job& job) {
  Json rules = Json::array();
  for (const planner::FrameworkRule& rule : rules_broken_by(scenario, job))
    rules.push_back({{"name", rule.name}, {"text", rule.text}, {"stops_launch", rule.stops_launch}});
  return rules;
}

void warn_of_broken_rules(Request& request, const planner::Scenario& scenario, const traces::Job& job) {
  for (const planner::FrameworkRule& rule : rules_broken_by(scenario, job)) request.warnings.push_back(rule.text);
}

void add_gain_without_limits(Answer& answer, planner::SearchTables& tables, const planner::Prediction* best,
                             planner::SearchOptions options) {
  const planner::Scenario& scenario = tables.scenario();
  // A framework that leaves every value open has no limits to lift.
  const traces::Framework& framework = scenario.job.framework;
  const bool has_limits = framework.runs != traces::SupportedOptions() || !planner::rules_of(framework).empty();
  if (!options.keeps_to_framework || scenario.job.serves() || !has_limits) return;
  options.keeps_to_framework = false;
  options.top = 1;
  options.allows = nullptr;
  options.progress = nullptr;
  if (best != nullptr) options.ceiling = best->step.time * (1 - kLeastGainWithoutLimits);
  const planner::SearchResult result = search(tables, options);
  if (result.interrupted) return;
  const planner::Prediction* free = result.plans.empty() ? nullptr : result.plans.data();
  add_unlimited_plan(answer, scenario, best, free,
                     free != nullptr ? rules_broken_by(scenario, free->job) : std::vector<planner::FrameworkRule>());
}

}  // namespace hopcast::tools
