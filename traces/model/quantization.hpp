// Reads a config.json's quantization_config, as the mean bits of each part's weights.
#pragma once

#include "hopcast/traces/model/config.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

// Adds the keys of the weights' formats to the file of `model`. `whole` is the config with any outer part.
input::Object with_quantization(input::Object file, const Model& model, const input::Object& whole,
                                const Config& config, const Warn& warn);

// A layer's experts are all stored alike, so only the first one's entries need be read.
bool names_no_later_expert(std::string_view key);

}  // namespace hopcast::traces
