// What `tune moe` may change. Payload precision changes the numerics, `early` the model, and a cache's hit rate is a
// fact, so none of those is a knob.
#pragma once

#include "hopcast/planner/moe/layer.hpp"

namespace hopcast::planner {

// The search treats some knobs apart from the rest.
enum class KnobRole { other, threshold, combine_threshold, concurrency };

struct Knob {
  std::string name;
  input::Names keys;  // any of which holds it
  int count = 0;      // of its values, the plainest first
  std::function<void(LayerSetting&, int)> turn;
  std::function<std::string(const LayerSetting&)> read;
  KnobRole role = KnobRole::other;
};

// Those that bear on the back end.
std::vector<Knob> knobs_of(const MoeLayer& layer, traces::Backend backend);

}  // namespace hopcast::planner
