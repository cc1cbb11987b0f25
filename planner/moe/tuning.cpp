#include "hopcast/planner/moe/tuning.hpp"

#include <algorithm>

#include <tbb/parallel_for.h>

#include "hopcast/planner/moe/knobs.hpp"

namespace hopcast::planner {
namespace {

using traces::Backend;

class Descent {
 public:
  Descent(const MoeLayer& layer, const TuningOptions& options) : layer_(layer), options_(options) {}

  // A setting over the limit ranks by its latency, after all that meet it.
  std::pair<bool, sim::Duration> rank(const LayerResult& result, double factor = 1) const {
    return meets(result, options_) ? std::pair(false, result.time * factor)
                                   : std::pair(true, result.latency.p99 * factor);
  }

  std::vector<Knob> free_knobs(Backend backend) const {
    std::vector<Knob> knobs = knobs_of(layer_, backend);
    std::erase_if(knobs, [&](const Knob& knob) {
      return std::ranges::any_of(knob.keys, [&](std::string_view key) { return options_.held.has(key); });
    });
    return knobs;
  }

  const LayerResult& result_of(const LayerSetting& setting) {
    if (!known_.contains(setting)) known_.emplace(setting, layer_.simulate(setting));
    return known_.at(setting);
  }

  std::vector<Trial> sweep(const Knob& knob, const LayerSetting& around) {
    std::vector<LayerSetting> settings(knob.count, around);
    std::vector<Trial> trials(knob.count);
    tbb::parallel_for(0, knob.count, [&](int index) {
      knob.turn(settings[index], index);
      trials[index] = {knob.read(settings[index]), known_.contains(settings[index]) ? known_.at(settings[index])
                                                                                    : layer_.simulate(settings[index])};
    });
    for (int index = 0; index < knob.count; ++index) known_.emplace(settings[index], trials[index].result);
    // A search takes about this many simulations.
    if (options_.progress) options_.progress(known_.size() / (known_.size() + 60.0));
    return trials;
  }

  // The threshold takes its best value, and any other knob the plainest that is within a hair of its best.
  LayerResult descend(Backend backend) {
    constexpr int kMostRounds = 3;
    constexpr double kHair = 1.002;
    LayerSetting setting = layer_.setup().setting;
    setting.exchange.backend = backend;
    const std::vector<Knob> knobs = free_knobs(backend);
    const auto settle = [&](const Knob& knob, bool keeps_ties) {
      const std::vector<Trial> trials = sweep(knob, setting);
      const auto enough =
          rank(std::ranges::min(trials, {}, [&](const Trial& trial) { return rank(trial.result); }).result,
               knob.role == KnobRole::threshold ? 1 : kHair);
      if (keeps_ties && rank(result_of(setting)) <= enough) return;
      setting = std::ranges::find_if(trials, [&](const Trial& trial) {
                  return rank(trial.result) <= enough;
                })->result.setting;
    };
    for (int round = 0; round < kMostRounds; ++round) {
      const LayerSetting before = setting;
      for (const Knob& knob : knobs) {
        if (knob.role != KnobRole::combine_threshold) settle(knob, knob.role == KnobRole::concurrency);
      }
      if (setting == before) break;
    }
    if (backend == Backend::aggregated) common_ = setting;
    if (!knobs.empty() && knobs.back().role == KnobRole::combine_threshold) settle(knobs.back(), true);
    return result_of(setting);
  }

  std::vector<Trial> threshold_curve() {
    const std::vector<Knob> knobs = free_knobs(Backend::aggregated);
    const auto threshold = std::ranges::find(knobs, KnobRole::threshold, &Knob::role);
    return common_ && threshold != knobs.end() ? sweep(*threshold, *common_) : std::vector<Trial>();
  }

  // From every free knob at its plainest, each in turn takes its value in `goal`.
  std::vector<Rung> ladder(const LayerSetting& goal) {
    const std::vector<Knob> knobs = free_knobs(goal.exchange.backend);
    LayerSetting setting = goal;
    for (const Knob& knob : knobs) knob.turn(setting, 0);
    std::vector<Rung> rungs = {{"naive", {std::string(name_of(goal.exchange.backend)), result_of(setting)}}};
    for (const Knob& knob : knobs) {
      const LayerSetting before = setting;
      for (int index = 0; index < knob.count && knob.read(setting) != knob.read(goal); ++index)
        knob.turn(setting, index);
      if (setting != before) rungs.push_back({knob.name, {knob.read(setting), result_of(setting)}});
    }
    return rungs;
  }

 private:
  const MoeLayer& layer_;
  const TuningOptions& options_;
  std::map<LayerSetting, LayerResult> known_;
  std::optional<LayerSetting> common_;  // the aggregated back end's best with one threshold for both phases
};

}  // namespace

bool meets(const LayerResult& result, const TuningOptions& options) {
  return !options.max_latency || result.latency.p99 <= *options.max_latency;
}

Tuning tune(const MoeLayer& layer, const TuningOptions& options) {
  Descent search(layer, options);
  Tuning tuning;
  traces::ExchangeSpec exchange = layer.setup().setting.exchange;
  const Backend given = exchange.backend;
  for (std::size_t index = 0; index < traces::kBackendNames.size(); ++index) {
    exchange.backend = static_cast<Backend>(index);
    const bool is_tried =
        exchange.backend == given || (!options.held.has("backend") && obstacle(layer.groups()[0], exchange).empty());
    if (is_tried) tuning.back_ends.push_back(search.descend(exchange.backend));
  }
  std::ranges::stable_sort(tuning.back_ends, {}, [&](const LayerResult& result) { return search.rank(result); });
  const LayerResult& best = tuning.best();
  const Backend winner = best.setting.exchange.backend;
  for (const Knob& knob : search.free_knobs(winner))
    tuning.sweeps.push_back({knob.name, search.sweep(knob, best.setting), knob.role != KnobRole::other});
  tuning.curve = search.threshold_curve();

  const auto aggregated = std::ranges::find(tuning.back_ends, Backend::aggregated,
                                            [](const LayerResult& result) { return result.setting.exchange.backend; });
  tuning.ladder = search.ladder((aggregated == tuning.back_ends.end() ? best : *aggregated).setting);
  if (aggregated != tuning.back_ends.end() && winner != Backend::aggregated)
    tuning.ladder.push_back({"back end", {std::string(name_of(winner)), best}});
  return tuning;
}

}  // namespace hopcast::planner
