#include "hopcast/tools/render/answers/tuned_layer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "hopcast/planner/moe/tuning.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/layer.hpp"
#include "hopcast/tools/render/legends.hpp"

namespace hopcast::tools {
namespace {

using planner::Trial;
using planner::Tuning;
using planner::TuningOptions;

constexpr double kNear = 1.02;

Json trial_json(const Trial& trial) {
  Json json = {{"value", trial.value}};
  json.update(to_json(trial.result));
  return json;
}

void add_back_ends(Answer& answer, const Tuning& tuning, const TuningOptions& options) {
  std::vector<Row> rows = {{"Each back end at its best", "layer", "exposed", "p99"}};
  for (const planner::LayerResult& result : tuning.back_ends) {
    answer.json["back_ends"].push_back(to_json(result));
    // Without its flush rules, the name of an aggregated setting fits a row.
    const std::string name = setting_name(result.setting);
    rows.push_back({std::string(name_of(result.setting.exchange.backend)) + name.substr(name.rfind(',')),
                    to_string(result.time), percent(result.exposed() / result.time), to_string(result.latency.p99),
                    meets(result, options) ? "" : "over the limit"});
  }
  answer.text += "\n" + table("<>>><", rows);
}

void add_near_best(Answer& answer, const Tuning& tuning, const TuningOptions& options) {
  std::vector<Row> rows = {{"Knob", "within 2% of the best, changing that knob alone"}};
  answer.json["within_2_percent"] = Json::object();
  for (const planner::Sweep& sweep : tuning.sweeps) {
    std::vector<std::string> values;
    std::vector<std::string> runs;
    for (auto first = sweep.trials.begin(); first != sweep.trials.end();) {
      const auto last = std::find_if(first, sweep.trials.end(), [&](const Trial& trial) {
        return !meets(trial.result, options) || trial.result.time > tuning.best().time * kNear;
      });
      const bool is_range = last - first > 2 && sweep.is_scale;
      if (is_range) runs.push_back(first->value + " to " + last[-1].value);
      for (; first != last; ++first) {
        values.push_back(first->value);
        if (!is_range) runs.push_back(first->value);
      }
      if (first != sweep.trials.end()) ++first;
    }
    answer.json["within_2_percent"][sweep.knob] = values;
    if (!runs.empty()) rows.push_back({sweep.knob, fmt::format("{}", fmt::join(runs, ", "))});
  }
  if (rows.size() > 1) answer.text += "\n" + table("<<", rows);
}

void add_curve(Answer& answer, const Tuning& tuning, const TuningOptions& options) {
  constexpr double kBarWidth = 40;
  answer.json["curve"] = Json::array();
  if (tuning.curve.empty()) return;
  const auto time_of = [](const Trial& trial) { return trial.result.time; };
  const sim::Duration longest = time_of(std::ranges::max(tuning.curve, {}, time_of));
  const sim::Duration least = time_of(std::ranges::min(tuning.curve, {}, time_of));
  std::vector<Row> rows = {{"Aggregated at", "layer", "p99"}};
  for (const Trial& trial : tuning.curve) {
    answer.json["curve"].push_back(trial_json(trial));
    const std::string_view mark = !meets(trial.result, options)     ? " over the limit"
                                  : time_of(trial) == least         ? " fastest"
                                  : time_of(trial) <= least * kNear ? " within 2%"
                                                                    : "";
    rows.push_back({trial.value, to_string(time_of(trial)), to_string(trial.result.latency.p99),
                    std::string(std::lround(time_of(trial) / longest * kBarWidth), '#').append(mark)});
  }
  answer.text += "\n" + table(">>><", rows);
}

void add_ladder(Answer& answer, const Tuning& tuning) {
  std::vector<Row> rows = {{"Each knob in turn", "", "layer", "gain", "in all"}};
  sim::Duration before = tuning.ladder[0].trial.result.time;
  for (const auto& [knob, trial] : tuning.ladder) {
    const sim::Duration time = trial.result.time;
    answer.json["ladder"].push_back({{"knob", knob}});
    answer.json["ladder"].back().update(trial_json(trial));
    rows.push_back({knob, trial.value, to_string(time), fmt::format("{:.2f}x", std::exchange(before, time) / time),
                    fmt::format("{:.2f}x", tuning.ladder[0].trial.result.time / time)});
  }
  if (rows.size() > 2) answer.text += "\n" + table("<<>>>", rows);
}

}  // namespace

Answer tuned_layer_answer(const planner::MoeLayer& layer, const planner::Tuning& tuning,
                          const planner::TuningOptions& options) {
  const planner::LayerResult& best = tuning.best();
  Answer answer = {.verdict = meets(best, options)};
  answer.json = {{"ok", answer.verdict}, {"best", to_json(best)}};
  answer.text = layer_lines(layer) + "\n" +
                paragraph(fmt::format(
                    "{} is {}. The layer takes {}, {} of it exposed communication, and 99% of tokens arrive within {}.",
                    answer.verdict ? "The best setting" : "No setting meets the latency limit. The closest",
                    setting_name(best.setting), to_string(best.time), percent(best.exposed() / best.time),
                    to_string(best.latency.p99)));
  add_back_ends(answer, tuning, options);
  add_near_best(answer, tuning, options);
  add_curve(answer, tuning, options);
  add_ladder(answer, tuning);
  answer.text +=
      "\n" + paragraph(fmt::format("layer: its whole time. {} p99: what 99 tokens in 100 arrive within. gain: "
                                   "over the row above.",
                                   kExposedLegend));
  return answer;
}

}  // namespace hopcast::tools
