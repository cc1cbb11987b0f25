// A costly function of a size, worked out on a geometric grid as its points are needed, and linear between them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace hopcast::serving {

// The grid is of the doubles that have only `Bits` bits of fraction, so a size's place in it is its own leading bits.
template <int Bits>
struct GridPlace {
  static constexpr int kDropped = 52 - Bits;
  static constexpr std::uint64_t kOne = std::bit_cast<std::uint64_t>(1.0) >> kDropped;

  // Sizes below one count as one.
  explicit GridPlace(double size) {
    size = std::max(1.0, size);
    index = (std::bit_cast<std::uint64_t>(size) >> kDropped) - kOne;
    beyond = (size - size_at(index)) / (size_at(index + 1) - size_at(index));
  }
  static double size_at(std::size_t index) { return std::bit_cast<double>((index + kOne) << kDropped); }

  std::size_t index = 0;  // of the point at or below it
  double beyond = 0;      // its share of the way to the next
};

// Eight points to an octave, so every whole size up to 16 is one. The function must not be negative.
class Curve {
 public:
  using Function = std::function<double(double)>;

  // An exact one calls the function for every size.
  Curve(Function function, bool is_exact) : function_(std::move(function)), is_exact_(is_exact) {}

  double operator()(double size) {
    if (is_exact_) return function_(std::max(1.0, size));
    const Place place(size);
    const double below = at(place.index);
    return place.beyond == 0 ? below : below + place.beyond * (at(place.index + 1) - below);
  }

 private:
  using Place = GridPlace<3>;
  static constexpr double kUnknown = -1;

  double at(std::size_t index) {
    if (index >= values_.size()) values_.resize(index + 1, kUnknown);
    if (values_[index] == kUnknown) values_[index] = function_(Place::size_at(index));
    return values_[index];
  }

  Function function_;
  bool is_exact_;
  std::vector<double> values_;
};

// The same for two sizes, with four points to an octave along the first.
class Surface {
 public:
  using Function = std::function<double(double, double)>;

  Surface(Function function, bool is_exact) : function_(std::move(function)), is_exact_(is_exact) {}

  double operator()(double first, double second) {
    if (is_exact_) return function_(std::max(1.0, first), std::max(1.0, second));
    const Place place(first);
    const double below = row(place.index)(second);
    return place.beyond == 0 ? below : below + place.beyond * (row(place.index + 1)(second) - below);
  }

 private:
  using Place = GridPlace<2>;

  Curve& row(std::size_t index) {
    while (index >= rows_.size()) rows_.emplace_back(std::bind_front(function_, Place::size_at(rows_.size())), false);
    return rows_[index];
  }

  Function function_;
  bool is_exact_;
  std::vector<Curve> rows_;
};

}  // namespace hopcast::serving
