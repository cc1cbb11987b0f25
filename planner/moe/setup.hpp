// One MoE layer as a user asks about it.
#pragma once

#include <optional>

#include "hopcast/topology/cluster.hpp"
#include "hopcast/traces/experts/exchange.hpp"

namespace hopcast::planner {

// `early` starts dispatch beside the shared experts and the end of attention.
enum class Overlap { none, early, two_batch, waves };
inline constexpr std::array<std::string_view, 4> kOverlapNames = {"none", "early", "two-batch", "waves"};
constexpr std::string_view name_of(Overlap value) { return kOverlapNames[static_cast<int>(value)]; }

inline constexpr std::array kUsualWaves = {2, 4, 8, 16};

// What a tuner may change.
struct LayerSetting {
  traces::ExchangeSpec exchange;
  Overlap overlap = Overlap::none;
  int waves = 0;  // zero for the fastest of kUsualWaves

  auto operator<=>(const LayerSetting&) const = default;
};

struct LayerSetup {
  traces::Model model;
  traces::RoutingSpec routing;
  int ep = 0;
  double tokens = 0;                  // of each rank
  std::optional<sim::Duration> lead;  // of `early`; by default attention's output projection
  bool exact = false;                 // every copy is simulated, however many
  LayerSetting setting;
};

// Those of the layer itself; routing_keys() and exchange_keys() are read too.
std::vector<traces::Key> layer_keys();

// `model_file` is empty if the keys give the whole shape. What had to be assumed, or has no effect, goes to `warnings`.
LayerSetup read_layer_setup(const input::Object& keys, const input::Object& model_file,
                            const topology::Cluster& cluster, std::vector<std::string>& warnings);

}  // namespace hopcast::planner
