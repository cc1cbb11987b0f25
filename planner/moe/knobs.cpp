#include "hopcast/planner/moe/knobs.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/cost_models/experts/aggregation.hpp"

namespace hopcast::planner {
namespace {

template <class Value, class Set, class Read>
Knob knob(std::string name, input::Names keys, const std::vector<Value>& values, Set set, Read read,
          KnobRole role = KnobRole::other) {
  return {std::move(name),
          std::move(keys),
          static_cast<int>(values.size()),
          [values, set](LayerSetting& setting, int index) { set(setting, values[index]); },
          read,
          role};
}

Knob switch_knob(std::string name, std::string_view key, bool traces::ExchangeSpec::*member) {
  return knob<bool>(
      std::move(name), {key}, {false, true},
      [member](LayerSetting& setting, bool on) { setting.exchange.*member = on; },
      [member](const LayerSetting& setting) { return setting.exchange.*member ? "on" : "off"; });
}

Knob overlap_knob() {
  using Value = std::pair<Overlap, int>;
  std::vector<Value> values = {{Overlap::none, 0}, {Overlap::two_batch, 0}};
  for (const int waves : kUsualWaves) values.emplace_back(Overlap::waves, waves);
  return knob(
      "overlap", {"overlap", "waves", "lead_us"}, values,
      [](LayerSetting& setting, Value value) { std::tie(setting.overlap, setting.waves) = value; },
      [](const LayerSetting& setting) {
        return setting.waves > 0 ? fmt::format("{} waves", setting.waves) : std::string(name_of(setting.overlap));
      });
}

// One token, and then powers of two up to all that a rank could send another.
std::vector<traces::Flush> thresholds(const LayerSetup& setup) {
  const double token =
      token_bytes(setup.setting.exchange, traces::kCombine, setup.model.routed_width(), setup.model.experts.top_k)
          .count();
  const double most = token * setup.tokens * std::min(1.0, 2.0 * setup.model.experts.top_k / setup.ep);
  std::vector<traces::Flush> values = {{.tokens = 1}};
  for (int power = std::ilogb(token) + 1; values.size() == 1 || std::ldexp(0.5, power) < most; ++power)
    values.push_back({sim::Bytes(std::ldexp(1, power))});
  return values;
}

Knob threshold_knob(const LayerSetup& setup, traces::Phase first) {
  const auto set = [first](LayerSetting& setting, const traces::Flush& value) {
    for (int phase = first; phase <= traces::kCombine; ++phase)
      setting.exchange.flush[phase] = {value.bytes, value.tokens, setting.exchange.flush[phase].wait};
  };
  const auto read = [first](const LayerSetting& setting) {
    const traces::Flush& flush = setting.exchange.flush[first];
    return flush.tokens == 1 ? "1 token" : to_string(flush.bytes);
  };
  return knob(first == traces::kDispatch ? "threshold" : "combine threshold",
              {"aggregate_bytes", "aggregate_tokens", "combine_aggregate_bytes", "combine_aggregate_tokens"},
              thresholds(setup), set, read,
              first == traces::kDispatch ? KnobRole::threshold : KnobRole::combine_threshold);
}

}  // namespace

std::vector<Knob> knobs_of(const MoeLayer& layer, traces::Backend backend) {
  using traces::CopyPath;
  if (backend == traces::Backend::deepep) {
    return {overlap_knob(), knob<int>(
                                "SMs", {"sms"}, {0, 8, 12, 16, 24, 32},
                                [](LayerSetting& setting, int sms) { setting.exchange.sms = sms; },
                                [](const LayerSetting& setting) {
                                  return setting.exchange.sms > 0 ? std::to_string(setting.exchange.sms) : "default";
                                })};
  }
  if (backend != traces::Backend::aggregated) return {overlap_knob()};
  std::vector paths = {CopyPath::host_bounce};
  if (obstacle(layer.groups()[0], {.backend = backend, .path = CopyPath::p2p}).empty()) {
    paths.push_back(CopyPath::p2p);
  } else if (legs_between(layer.groups()[0], {}, 0, 1, sim::mebibytes(1)).size() == 1) {
    // Some pairs have P2P even so.
    paths.push_back(CopyPath::automatic);
  }
  const auto set_window = [](LayerSetting& setting, double us) {
    for (traces::Flush& flush : setting.exchange.flush) flush.wait = sim::microseconds(us);
  };
  return {
      knob(
          "path", {"path"}, paths, [](LayerSetting& setting, CopyPath path) { setting.exchange.path = path; },
          [](const LayerSetting& setting) { return std::string(name_of(setting.exchange.path)); }),
      threshold_knob(layer.setup(), traces::kDispatch),
      knob<int>(
          "concurrency", {"concurrency"}, {1, 2, 4, 8, 16},
          [](LayerSetting& setting, int count) { setting.exchange.concurrency = count; },
          [](const LayerSetting& setting) { return std::to_string(setting.exchange.concurrency); },
          KnobRole::concurrency),
      overlap_knob(),
      knob<double>("window", {"aggregate_us", "combine_aggregate_us"}, {0, 200, 50, 20, 5}, set_window,
                   [](const LayerSetting& setting) {
                     return setting.exchange.flush[0].wait > sim::Duration() ? to_string(setting.exchange.flush[0].wait)
                                                                             : "none";
                   }),
      switch_knob("adaptive", "adaptive", &traces::ExchangeSpec::adaptive),
      switch_knob("phase lock", "phase_lock", &traces::ExchangeSpec::phase_lock),
      threshold_knob(layer.setup(), traces::kCombine),
  };
}

}  // namespace hopcast::planner
