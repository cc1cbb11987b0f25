#include "hopcast/sim/units.hpp"

#include <cmath>
#include <initializer_list>
#include <string_view>

#include <fmt/core.h>

namespace hopcast::sim {
namespace {

std::string scaled(double value, double step, std::initializer_list<std::string_view> units) {
  const auto* unit = units.begin();
  for (; std::abs(value) >= step && unit + 1 != units.end(); ++unit) value /= step;
  const double size = std::abs(value);
  const int decimals = size >= 100 || value == std::round(value) ? 0 : size >= 10 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, *unit);
}

}  // namespace

std::string to_string(Duration time) { return scaled(time.microseconds(), 1000, {"us", "ms", "s"}); }
std::string to_string(Bytes size) { return scaled(size.count(), 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"}); }
std::string to_string(Bandwidth rate) { return scaled(rate.gigabytes_per_second(), 1000, {"GB/s", "TB/s"}); }

}  // namespace hopcast::sim
