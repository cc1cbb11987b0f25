// A pattern of layers as a model file writes it, such as "attention (sliding*5 attention)*7". A name or a group may
// have a count, and the whole is repeated over the model's layers.
#pragma once

#include <algorithm>
#include <vector>

#include "hopcast/input/object.hpp"

namespace hopcast::traces {

inline constexpr int kMostLayers = 4096;

// By layer, an index in `names`.
std::vector<int> read_pattern_indices(const input::Object& file, std::string_view key, const input::Names& names,
                                      int layers);

template <class Enum, std::size_t N>
std::vector<Enum> read_pattern(const input::Object& file, std::string_view key,
                               const std::array<std::string_view, N>& names, int layers) {
  std::vector<Enum> pattern;
  for (const int index : read_pattern_indices(file, key, {names.begin(), names.end()}, layers))
    pattern.push_back(static_cast<Enum>(index));
  return pattern;
}

// The shortest pattern that gives the same layers when it is repeated.
template <class T>
std::vector<T> shortest_period(std::vector<T> layers) {
  std::size_t period = 1;
  while (period < layers.size() && !std::equal(layers.begin() + period, layers.end(), layers.begin())) ++period;
  layers.resize(period);
  return layers;
}

template <class Enum>
std::string pattern_text(const std::vector<Enum>& pattern) {
  std::string text;
  for (auto run = pattern.begin(); run != pattern.end();) {
    const auto end = std::find_if(run, pattern.end(), [&](Enum each) { return each != *run; });
    if (!text.empty()) text += ' ';
    text += name_of(*run);
    if (end - run > 1) text += '*' + std::to_string(end - run);
    run = end;
  }
  return text;
}

}  // namespace hopcast::traces
