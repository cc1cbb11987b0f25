#include "hopcast/planner/questions/what_if.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <nlohmann/json.hpp>

#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/planner/search/search.hpp"

namespace hopcast::planner {
namespace {

std::vector<PartChange> largest_changes(const Breakdown& before, const Breakdown& after, sim::Duration step) {
  constexpr std::size_t kMostCauses = 3;
  constexpr double kLeastShareOfStep = 0.0005;
  constexpr double kLeastShareOfLargest = 0.15;
  std::vector<PartChange> changes;
  for (const auto& [part, time] : after)
    changes.push_back({part, before.contains(part) ? time - before.at(part) : time});
  if (changes.empty()) return changes;
  const auto size = [](const PartChange& each) { return std::abs(each.change.seconds()); };
  std::ranges::stable_sort(changes, std::greater(), size);
  const double least = std::max(kLeastShareOfStep * step.seconds(), kLeastShareOfLargest * size(changes[0]));
  std::erase_if(changes, [&](const PartChange& each) { return size(each) <= least; });
  changes.resize(std::min(changes.size(), kMostCauses));
  return changes;
}

}  // namespace

WhatIf::WhatIf(const Scenario& baseline, WhatIfOptions options) : options_(std::move(options)) {
  const Scenario scenario = with_edits_stated(baseline);
  if (has_strategy(scenario)) return;
  // With nothing else given, the rest of a strategy has to suit each value that is tried.
  if (std::ranges::any_of(searched_keys(), [&](std::string_view key) { return is_varied(key); }))
    options_.replans = true;
  if (options_.replans) return;
  try {
    baseline_ = {plan(scenario).job, scenario.model, scenario.cluster.gpu_count()};
  } catch (const input::Error&) {
    // Running the baseline as a variant says why.
  }
}

Outcome WhatIf::run(const Scenario& variant) const {
  const Scenario scenario = with_edits_stated(variant);
  std::optional<traces::Job> job;
  if (!options_.replans) job = has_strategy(scenario) ? scenario.job : held_job(scenario);
  if (!job) return {plan(scenario), true};
  return {predict(scenario, {scenario.cluster, scenario.profile}, *job, options_.fidelity)};
}

bool WhatIf::is_varied(std::string_view key) const { return std::ranges::count(options_.varied_keys, key) > 0; }

bool WhatIf::has_strategy(const Scenario& scenario) const {
  return std::ranges::any_of(input::Names{"tp", "cp", "pp", "ep", "zero"},
                             [&](std::string_view key) { return scenario.job_file.has(key) && !is_varied(key); });
}

Prediction WhatIf::plan(const Scenario& scenario) const {
  SearchResult result = search(scenario, {scenario.cluster, scenario.profile},
                               {.top = 1, .fidelity = options_.fidelity, .interrupted = options_.interrupted});
  if (result.plans.empty())
    throw input::Error("the search", result.interrupted ? "it was interrupted" : "nothing fits in memory");
  return std::move(result.plans[0]);
}

// Empty if the baseline's plan does not carry over to this variant.
std::optional<traces::Job> WhatIf::held_job(const Scenario& scenario) const {
  const int gpus = scenario.cluster.gpu_count();
  if (!baseline_ || baseline_->gpus != gpus || baseline_->model != scenario.model ||
      baseline_->job.phase != scenario.job.phase)
    return std::nullopt;
  const nlohmann::ordered_json chosen = to_json(baseline_->job);
  input::Object file = scenario.job_file;
  for (const std::string_view key : chosen_keys(baseline_->job)) {
    if (!file.has(key)) file = file.with(key, chosen[std::string(key)].dump(), "the plan of the first variant");
  }
  const traces::Job job = remade(scenario, scenario.cluster, file).job;
  return broken_rule(scenario.model, job, gpus) ? std::nullopt : std::optional(job);
}

StepTimes times_of(const Replay& step) {
  return {step.time, breakdown_of(step.split), breakdown_of(step.critical_path)};
}

Difference difference(const StepTimes& baseline, const StepTimes& variant, bool same_strategy) {
  Difference result = {variant.step / baseline.step - 1, largest_changes(baseline.mean, variant.mean, baseline.step)};
  const bool mostly_waits = !result.causes.empty() && result.causes[0].part == StepPart::bubble;
  if (mostly_waits && same_strategy && !variant.critical_path.empty())
    result.on_critical_path = largest_changes(baseline.critical_path, variant.critical_path, baseline.step);
  return result;
}

}  // namespace hopcast::planner
