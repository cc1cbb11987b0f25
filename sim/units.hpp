// Durations, sizes and rates as distinct types. A number enters or leaves one only through a named unit.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

namespace hopcast::sim {

inline constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// Thrown when a time does not fit the clock.
struct ClockOverflow : std::runtime_error {
  ClockOverflow() : std::runtime_error("the simulated time exceeds 100 days, the longest that the clock holds") {}
};

// Whole picoseconds, so that equal times compare equal and runs repeat exactly.
class Duration {
 public:
  constexpr Duration() = default;
  static constexpr Duration from_picoseconds(double count) {
    if (!(count < kLongest && count > -kLongest)) throw ClockOverflow();
    return Duration(static_cast<std::int64_t>(count < 0 ? count - 0.5 : count + 0.5));
  }

  constexpr std::int64_t picoseconds() const { return ticks_; }
  constexpr double microseconds() const { return static_cast<double>(ticks_) / 1e6; }
  constexpr double seconds() const { return static_cast<double>(ticks_) / 1e12; }

  constexpr auto operator<=>(const Duration&) const = default;
  constexpr Duration& operator+=(Duration other) {
    if (__builtin_add_overflow(ticks_, other.ticks_, &ticks_)) throw ClockOverflow();
    return *this;
  }
  friend constexpr Duration operator+(Duration a, Duration b) { return a += b; }
  friend constexpr Duration operator-(Duration a, Duration b) { return a += Duration(-b.ticks_); }
  friend constexpr Duration operator*(Duration a, double factor) {
    return from_picoseconds(static_cast<double>(a.ticks_) * factor);
  }
  friend constexpr double operator/(Duration a, Duration b) {
    return static_cast<double>(a.ticks_) / static_cast<double>(b.ticks_);
  }

 private:
  static constexpr double kLongest = 100 * 86400e12;
  explicit constexpr Duration(std::int64_t ticks) : ticks_(ticks) {}
  std::int64_t ticks_ = 0;
};

constexpr Duration microseconds(double count) { return Duration::from_picoseconds(count * 1e6); }
constexpr Duration seconds(double count) { return Duration::from_picoseconds(count * 1e12); }

// Real-valued, because flows are fluid and shards need not be whole. Exact up to 2^53.
class Bytes {
 public:
  constexpr Bytes() = default;
  explicit constexpr Bytes(double count) : count_(count) {}

  constexpr double count() const { return count_; }
  constexpr double gibibytes() const { return count_ / (1 << 30); }

  constexpr auto operator<=>(const Bytes&) const = default;
  constexpr Bytes& operator+=(Bytes other) { return *this = Bytes(count_ + other.count_); }
  friend constexpr Bytes operator+(Bytes a, Bytes b) { return a += b; }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return Bytes(a.count_ - b.count_); }
  friend constexpr Bytes operator*(Bytes a, double factor) { return Bytes(a.count_ * factor); }
  friend constexpr Bytes operator/(Bytes a, double divisor) { return Bytes(a.count_ / divisor); }
  friend constexpr double operator/(Bytes a, Bytes b) { return a.count_ / b.count_; }

 private:
  double count_ = 0;
};

constexpr Bytes kibibytes(double count) { return Bytes(count * (1 << 10)); }
constexpr Bytes mebibytes(double count) { return Bytes(count * (1 << 20)); }
constexpr Bytes gibibytes(double count) { return Bytes(count * (1 << 30)); }

// In one direction. GB is 10^9 bytes.
class Bandwidth {
 public:
  constexpr Bandwidth() = default;
  static constexpr Bandwidth from_bytes_per_second(double rate) { return Bandwidth(rate); }

  constexpr double bytes_per_second() const { return rate_; }
  constexpr double gigabytes_per_second() const { return rate_ / 1e9; }

  constexpr auto operator<=>(const Bandwidth&) const = default;
  friend constexpr Bandwidth operator+(Bandwidth a, Bandwidth b) { return Bandwidth(a.rate_ + b.rate_); }
  friend constexpr Bandwidth operator*(Bandwidth a, double factor) { return Bandwidth(a.rate_ * factor); }
  friend constexpr Bandwidth operator/(Bandwidth a, double divisor) { return Bandwidth(a.rate_ / divisor); }
  friend constexpr double operator/(Bandwidth a, Bandwidth b) { return a.rate_ / b.rate_; }

 private:
  explicit constexpr Bandwidth(double rate) : rate_(rate) {}
  double rate_ = 0;
};

constexpr Bandwidth gigabytes_per_second(double rate) { return Bandwidth::from_bytes_per_second(rate * 1e9); }
constexpr Bandwidth gigabits_per_second(double rate) { return gigabytes_per_second(rate / 8); }

constexpr Duration operator/(Bytes size, Bandwidth rate) { return seconds(size.count() / rate.bytes_per_second()); }
constexpr Bandwidth operator/(Bytes size, Duration time) {
  return Bandwidth::from_bytes_per_second(size.count() / time.seconds());
}

// About three digits in a unit that suits the value: "12.3 ms", "1.50 GiB", "450 GB/s".
std::string to_string(Duration time);
std::string to_string(Bytes size);
std::string to_string(Bandwidth rate);

}  // namespace hopcast::sim
