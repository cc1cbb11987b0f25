#include "hopcast/traces/model/layer_pattern.hpp"

#include <utility>

#include <fmt/core.h>

namespace hopcast::traces {

std::vector<int> read_pattern_indices(const input::Object& file, std::string_view key, const input::Names& names,
                                      int layers) {
  const std::string text = file.text(key);
  std::size_t place = 0;
  // Each word is read as a value of the key, so that a complaint names the key and the choices.
  const auto next_word = [&] {
    const std::size_t end = std::min(text.find_first_of(" *()", place), text.size());
    const std::size_t begin = std::exchange(place, end);
    return input::Object().with_text(key, text.substr(begin, end - begin), file.where(key));
  };
  std::vector<int> pattern;
  std::vector<std::size_t> open_groups;  // where each begins in the pattern
  std::size_t last_item = 0;             // where the last name or group does
  while (place < text.size()) {
    const char sign = text[place];
    if (std::string_view(" *()").find(sign) != std::string_view::npos) ++place;
    if (sign == '(') {
      open_groups.push_back(pattern.size());
    } else if (sign == ')') {
      if (open_groups.empty()) file.fail(key, "a ')' closes nothing");
      last_item = open_groups.back();
      open_groups.pop_back();
    } else if (sign == '*') {
      const std::vector<int> item(pattern.begin() + last_item, pattern.end());
      for (int times = next_word().count(key, {1, kMostLayers}); times > 1 && std::ssize(pattern) <= kMostLayers;
           --times)
        pattern.insert(pattern.end(), item.begin(), item.end());
    } else if (sign != ' ') {
      last_item = pattern.size();
      pattern.push_back(static_cast<int>(next_word().index_in(key, names)));
    }
    if (std::ssize(pattern) > kMostLayers) file.fail(key, fmt::format("this has over {} layers", kMostLayers));
  }
  if (!open_groups.empty()) file.fail(key, "a '(' is never closed");
  if (pattern.empty()) file.fail(key, "this is empty; name at least one kind of layer");
  std::vector<int> by_layer;
  for (int layer = 0; layer < layers; ++layer) by_layer.push_back(pattern[layer % pattern.size()]);
  return by_layer;
}

}  // namespace hopcast::traces
