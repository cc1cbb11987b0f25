#include <algorithm>

#include <fmt/format.h>

#include "hopcast/planner/moe/tuning.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/layer_report.hpp"
#include "hopcast/tools/tuning/subjects.hpp"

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
      const bool is_range =
          last - first > 2 && sweep.knob != "overlap" && sweep.knob != "window" && sweep.knob != "SMs";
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

// The user's own flags, and then the setting's.
std::string moe_line(const Request& request, const planner::LayerSetting& setting) {
  const Json chosen = to_json(setting);
  const std::vector<traces::Key> of_exchange = traces::exchange_keys();
  std::vector<std::pair<std::string, std::string>> flags;
  for (const std::string& key : request.flags.keys()) {
    const bool is_chosen = chosen.contains(key) || std::ranges::count(of_exchange, key, &traces::Key::name) > 0;
    if (request.flags.has(key) && !is_chosen && key != "what" && key != "json" && key != "max_latency_us")
      flags.emplace_back(key, request.flags.text(key));
  }
  for (const std::string& set : request.sets) flags.emplace_back("set", set);
  for (const auto& [key, value] : chosen.items()) {
    if (!key.ends_with("_dtype") || request.flags.has(key))
      flags.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return command_text("moe", flags);
}

}  // namespace

Answer tune_moe(Request& request) {
  const input::Object& flags = request.flags;
  const LayerInputs inputs = load_layer(request);
  const cost_models::Platform platform(inputs.cluster, inputs.profile);
  add_warnings(request, platform);
  warn_of_idle_keys(request, planner::cluster_key_effects(inputs.cluster, {}));
  const planner::MoeLayer layer(platform, inputs.setup);
  TuningOptions options = {.held = flags, .progress = request.progress};
  if (flags.has("max_latency_us")) options.max_latency = sim::microseconds(flags.number("max_latency_us", {0, 1e9}));
  const Tuning tuning = tune(layer, options);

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
  answer.json["inputs"] = inputs.inputs;
  answer.text += "\nFor its details:\n" + moe_line(request, best.setting);
  return answer;
}

}  // namespace hopcast::tools
