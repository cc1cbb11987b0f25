#include "hopcast/tools/render/answers/present.hpp"

#include <fmt/core.h>

#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

Row setup_row(const char* label, const planner::Prediction& plan, int gpus) {
  return {label,
          strategy_name(plan.job, gpus),
          to_string(plan.step.time),
          grouped(plan.tokens_per_s),
          fmt::format("{:.1f}", plan.memory.fullest().allocated().gibibytes()),
          plan.memory.fits() ? "" : "does not fit"};
}

std::string gain_sentence(const planner::Prediction& present, const planner::Prediction& best, double gain) {
  if (!present.memory.fits()) return "Your present set-up is not expected to fit.";
  if (gain <= 0) return "No plan is faster than your present set-up, so keep it.";
  return fmt::format("The best plan's step is {} shorter than yours{}.", percent(gain),
                     planner::is_tie(present.step.time, best.step.time) ? ", which is too close to call" : "");
}

}  // namespace

void add_present(Answer& answer, const planner::Scenario& scenario, const planner::Prediction& present,
                 const planner::Prediction& best, const std::vector<planner::Change>& changes) {
  const int gpus = scenario.cluster.gpu_count();
  const double gain = 1 - best.step.time / present.step.time;
  Json& json = answer.json["present"] = to_json(present, scenario);
  json["gain"] = gain;
  json["changes"] = Json::array();
  answer.text += "\n" +
                 table("<<>>><", {{"", "strategy", "step", "tokens/s", "peak GiB"},
                                  setup_row("yours", present, gpus),
                                  setup_row("best", best, gpus)}) +
                 paragraph(gain_sentence(present, best, gain));
  if (changes.empty() || (gain <= 0 && present.memory.fits())) return;
  std::vector<Row> rows = {{"To change", "from", "to"}};
  for (const auto& [name, before, after] : changes) {
    json["changes"].push_back({{"setting", name},
                               {"from", before.empty() ? Json() : Json(before)},
                               {"to", after.empty() ? Json() : Json(after)}});
    rows.push_back({input::printable(name), before.empty() ? "absent" : input::printable(before),
                    after.empty() ? "absent" : after});
  }
  answer.text += "\n" + table("<<<", rows);
}

}  // namespace hopcast::tools
