// Which layers of a config.json are of which kind. Families say so by a list, by indices or by a period.
#pragma once

#include "hopcast/traces/model/config.hpp"

namespace hopcast::traces {

// The number of layers, for a family that gives it only as the length of a list.
std::optional<int> listed_layer_count(const Config& config);

// Adds `mixers`, and `feed_forwards` or `dense_layers`, to a model file that has the rest of its shape.
input::Object with_layer_patterns(input::Object model, const Config& config);

}  // namespace hopcast::traces
