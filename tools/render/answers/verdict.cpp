#include "hopcast/tools/render/answers/verdict.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/validate/runs/verdict.hpp"

namespace hopcast::tools {
namespace {

using validate::Comparison;
using validate::ValidationRun;

void add_plan(Answer& answer, std::size_t number, const ValidationRun& validation,
              const std::vector<Comparison>& kinds) {
  Json json = {{"number", number},
               {"name", validation.name},
               {"gpus", validation.ranks},
               {"unconfirmed", validation.unconfirmed}};
  std::vector<Row> rows = {{"", "predicted", "measured", "error"}};
  for (const Comparison& kind : kinds) {
    json["kinds"].push_back({{"kind", kind.kind},
                             {"predicted_s", kind.predicted.seconds()},
                             {"measured_s", kind.measured.seconds()},
                             {"error", kind.error()}});
    rows.push_back(
        {kind.kind, to_string(kind.predicted), to_string(kind.measured), fmt::format("{:+.1f}%", 100 * kind.error())});
  }
  answer.text +=
      "\n" + paragraph(fmt::format("Plan {}: {}, on {}", number, validation.name, counted(validation.ranks, "GPU"))) +
      table("<>>>", rows);
  if (validation.compares_settings && kinds.size() > 1) {
    json["over_best_measured"] =
        kinds.back().measured / std::ranges::min(kinds, {}, &Comparison::measured).measured - 1;
    answer.text += fmt::format("The plan's threshold, the last, ran {} slower than the best of these.\n",
                               percent(json["over_best_measured"]));
  }
  answer.text += paragraph(fmt::format("Not confirmed: {}.", fmt::join(validation.unconfirmed, "; ")));
  answer.json["plans"].push_back(std::move(json));
}

void add_skipped_plan(Answer& answer, std::size_t number, const ValidationRun& validation, const std::string& reason) {
  answer.text += "\n" + paragraph(fmt::format("Plan {}: {}, could not be played: {}.", number, validation.name,
                                              input::printable(reason)));
  answer.json["skipped"].push_back({{"number", number}, {"name", validation.name}, {"reason", reason}});
}

std::string_view what_is_within(const validate::Verdict& verdict) {
  if (verdict.plans.size() == 1) return verdict.within_tolerance ? "what was played is" : "what was played is not";
  if (!verdict.within_tolerance) return "not every plan is";
  return verdict.skipped.empty() ? "every plan is" : "not every plan could be played, but each that could is";
}

}  // namespace

Answer verdict_answer(const std::vector<validate::ValidationRun>& validations, const validate::Verdict& verdict,
                      const std::string& gpu, double tolerance) {
  Answer answer = {{{"ok", verdict.ok()},
                    {"tolerance", tolerance},
                    {"within_tolerance", verdict.within_tolerance},
                    {"order_holds", !verdict.inversion},
                    {"gpu", gpu},
                    {"plans", Json::array()},
                    {"skipped", Json::array()}}};
  answer.verdict = verdict.ok();
  answer.text = fmt::format("{}: measured on {}, {} within {:g}% of its prediction.\n",
                            verdict.ok() ? "Confirmed" : "NOT confirmed", input::printable(gpu),
                            what_is_within(verdict), 100 * tolerance);
  if (verdict.inversion)
    answer.text += fmt::format("The order does not hold: plan {} ran slower than plan {}.\n",
                               verdict.inversion->first + 1, verdict.inversion->second + 1);
  if (!verdict.inversion && validations.size() - verdict.skipped.size() > 1)
    answer.text += "The order of what was played holds.\n";
  for (std::size_t index = 0; index < validations.size(); ++index) {
    if (verdict.skipped.contains(index)) {
      add_skipped_plan(answer, index + 1, validations[index], verdict.skipped.at(index));
    } else {
      add_plan(answer, index + 1, validations[index], verdict.plans[index]);
    }
  }
  return answer;
}

}  // namespace hopcast::tools
