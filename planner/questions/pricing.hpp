// What a GPU costs and draws in an hour, whether it is rented or bought. Money is in any one unit.
#pragma once

#include <optional>
#include <string>

#include "hopcast/topology/gpu.hpp"

namespace hopcast::planner {

inline constexpr double kHoursInYear = 365.25 * 24;

// A figure and its likely range.
struct Estimate {
  double likely = 0;
  double low = 0;
  double high = 0;
};

// Within a factor of one plus `error`, either way.
Estimate within(double likely, double error = 0);
// Both are taken to be low together, and high together.
Estimate operator*(const Estimate& a, const Estimate& b);

// At most one of `rent` and `purchase` is set.
struct Pricing {
  std::optional<double> rent;      // of a GPU-hour
  std::optional<double> purchase;  // of a GPU, with its share of the server and the network
  double years = 1;                // over which a purchase is written off
  double utilisation = 1;          // the share of those years in which the GPU has work
  double power_price = 0;          // of a kWh
  double pue = 1;                  // the building's power over the servers'
  std::string currency;            // a sign or a code, if one is known
};

// What a vendor offers.
struct Listing {
  std::string cluster;  // as --cluster takes it
  Pricing pricing;
  std::optional<int> most_gpus;
};

// Of one busy GPU with its share of the server, and of the cooling. The range is from the GPU's own power limit to its
// share of the server's rating.
Estimate kilowatts_a_gpu(const topology::Gpu& gpu, const Pricing& pricing);

// With its power. Empty if the GPU is neither rented nor bought.
std::optional<Estimate> price_of_gpu_hour(const topology::Gpu& gpu, const Pricing& pricing);
std::optional<double> likely_price(const topology::Gpu& gpu, const Pricing& pricing);

// The rent, or else the purchase price, at which a GPU-hour would cost `wanted`. Empty if its power alone costs more.
std::optional<double> price_that_gives(double wanted, const topology::Gpu& gpu, const Pricing& pricing);

}  // namespace hopcast::planner
