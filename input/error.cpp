#include "hopcast/input/error.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include <fmt/format.h>

namespace hopcast::input {
namespace {

// Levenshtein distance, blind to case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const bool differ = std::tolower(letter) != std::tolower(static_cast<unsigned char>(b[j]));
      diagonal = std::exchange(row[j + 1], std::min({row[j] + 1, row[j + 1] + 1, diagonal + (differ ? 1 : 0)}));
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view given, const Names& choices) {
  constexpr std::size_t kShortList = 7;
  given = given.substr(0, 100);
  std::string_view best;
  double best_score = 0.5;  // share of the letters that differ
  for (const std::string_view choice : choices) {
    double score = static_cast<double>(edit_distance(given, choice)) / std::max(given.size(), choice.size());
    // "h200" is nearer to "h200-sxm" than to "gh200", and to that than to "h20".
    if (given.size() >= 3 && choice.find(given) != std::string_view::npos) score /= choice.starts_with(given) ? 16 : 4;
    if (score < best_score || (best.empty() && score == best_score)) {
      best = choice;
      best_score = score;
    }
  }
  std::string all = fmt::format("the choices are {}", fmt::join(choices, ", "));
  if (best.empty()) return all;
  return fmt::format("did you mean '{}'?", best) + (choices.size() <= kShortList ? " (" + all + ")" : "");
}

std::string nearest_counts(std::int64_t given, std::int64_t limit, const std::function<bool(std::int64_t)>& valid) {
  std::vector<std::int64_t> found;
  for (const int step : {-1, 1}) {
    std::int64_t count = std::min(given, limit + 1) + step;
    while (count >= 1 && count <= limit && !valid(count)) count += step;
    if (count >= 1 && count <= limit) found.push_back(count);
  }
  return found.empty() ? "" : fmt::format("try {}", fmt::join(found, " or "));
}

std::string printable(std::string_view text) {
  constexpr std::size_t kLongest = 100;
  std::string shown;
  for (const unsigned char byte : text) {
    const bool starts_character = (byte & 0xc0) != 0x80;
    if (shown.size() >= kLongest && starts_character) return shown + "...";
    shown += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return shown;
}

}  // namespace hopcast::input
