// Catch2 2 or 3, and what every test file needs.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
using Catch::Approx;
#else
#include <catch2/catch.hpp>
#endif

namespace hopcast::testing {

inline auto contains(const std::string& text) {
#if __has_include(<catch2/catch_all.hpp>)
  return Catch::Matchers::ContainsSubstring(text);
#else
  return Catch::Matchers::Contains(text);
#endif
}

// Within a share of the value.
inline Approx near(double value, double share = 1e-9) { return Approx(value).epsilon(share).scale(0); }

// The same draws on every standard library, which the standard's distributions do not promise.
class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}
  int integer(int low, int high) { return low + static_cast<int>(bits_() % (high - low + 1)); }
  double real(double low, double high) { return low + (high - low) * static_cast<double>(bits_() >> 11) * 0x1p-53; }
  bool chance(double probability) { return real(0, 1) < probability; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[bits_() % choices.size()];
  }

 private:
  std::mt19937_64 bits_;
};

}  // namespace hopcast::testing
