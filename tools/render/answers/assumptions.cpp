#include "hopcast/tools/render/answers/assumptions.hpp"

#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/strategy.hpp"

namespace hopcast::tools {
namespace {

std::string peak_gib(const planner::Memory& memory) {
  return fmt::format("{:.1f}", memory.fullest().allocated().gibibytes());
}

}  // namespace

void add_unlimited_plan(Answer& answer, const planner::Scenario& scenario, const planner::Prediction* best,
                        const planner::Prediction* free, const std::vector<planner::FrameworkRule>& broken) {
  std::string text = fmt::format("The search kept to what {} can run", planner::release_name(scenario.job.framework));
  Json& json = answer.json["without_framework_limits"];
  if (free == nullptr) {
    if (best == nullptr) return;
    answer.text += paragraph(
        fmt::format("{}; --no-framework-limits would gain less than {:.0f}%.", text, 100 * kLeastGainWithoutLimits));
    return;
  }
  const std::string name = strategy_name(free->job, scenario.cluster.gpu_count());
  json = {{"strategy", name}, {"step_time_s", free->step.time.seconds()}, {"job", to_json(free->job)}};
  text += fmt::format(". With --no-framework-limits, {} takes {}", name, to_string(free->step.time));
  if (best != nullptr) {
    const double gain = 1 - free->step.time / best->step.time;
    json["gain"] = gain;
    text += fmt::format(", which is {} less", percent(gain));
  }
  std::vector<std::string> reasons;
  reasons.reserve(broken.size());
  for (const planner::FrameworkRule& rule : broken) reasons.push_back(rule.text);
  answer.text += paragraph(reasons.empty() ? text + "." : fmt::format("{}, but {}.", text, fmt::join(reasons, "; ")));
}

Json learned_routing_json(const SkewedPlan& skewed) {
  return {{"step_time_s", skewed.step_time ? Json(skewed.step_time->seconds()) : Json()},
          {"peak_memory_gib", skewed.memory.fullest().allocated().gibibytes()},
          {"fits", skewed.memory.fits()}};
}

std::string both_routings_text(const std::vector<planner::Prediction>& plans, const std::vector<SkewedPlan>& skewed) {
  const std::string rule = "--routing balanced or learned plans for one of them alone.";
  if (plans.size() == 1) {
    const std::optional<sim::Duration>& step_time = skewed[0].step_time;
    const std::string step = step_time ? "of " + to_string(*step_time) : "that is too large to simulate";
    return paragraph(fmt::format(
        "The plan assumes balanced routing, with a step of {} and {} GiB. It also fits under a real router's usual "
        "imbalance, with a step {} and {} GiB. {}",
        to_string(plans[0].step.time), peak_gib(plans[0].memory), step, peak_gib(skewed[0].memory), rule));
  }
  std::vector<Row> rows = {{"#", "balanced step", "peak GiB", "learned step", "peak GiB"}};
  for (std::size_t index = 0; index < plans.size(); ++index) {
    const std::optional<sim::Duration>& step_time = skewed[index].step_time;
    rows.push_back({std::to_string(index + 1), to_string(plans[index].step.time), peak_gib(plans[index].memory),
                    step_time ? to_string(*step_time) : "not simulated", peak_gib(skewed[index].memory)});
  }
  return "\n" +
         paragraph(
             "The plans are ranked under balanced routing. Each also fits under learned routing, which is a real "
             "router's usual imbalance. " +
             rule) +
         table(">>>>>", rows);
}

}  // namespace hopcast::tools
