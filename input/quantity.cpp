#include "hopcast/input/quantity.hpp"

#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace hopcast::input {
namespace {

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<double> parse_quantity(std::string_view text) {
  const std::size_t digits = text.find_last_of("0123456789.") + 1;
  const std::optional<double> number = parse_number(text.substr(0, digits));
  std::string suffix(trimmed(text.substr(digits)));
  if (!number || suffix.empty() || suffix == "B") return number;
  for (char& letter : suffix) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));

  const std::size_t power = std::string_view("kmgt").find(suffix[0]);
  const std::string unit = suffix.substr(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "ib" || unit == "b")) return std::nullopt;
  return *number * std::pow(unit == "b" ? 1000.0 : 1024.0, power + 1);
}

}  // namespace hopcast::input
