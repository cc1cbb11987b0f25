#include "hopcast/planner/questions/pricing.hpp"

#include <algorithm>
#include <numeric>

namespace hopcast::planner {
namespace {

double working_hours(const Pricing& pricing) { return pricing.years * kHoursInYear * pricing.utilisation; }

Estimate power_cost_an_hour(const topology::Gpu& gpu, const Pricing& pricing) {
  return kilowatts_a_gpu(gpu, pricing) * within(pricing.power_price);
}

}  // namespace

Estimate within(double likely, double error) { return {likely, likely / (1 + error), likely * (1 + error)}; }

Estimate operator*(const Estimate& a, const Estimate& b) {
  return {a.likely * b.likely, a.low * b.low, a.high * b.high};
}

Estimate kilowatts_a_gpu(const topology::Gpu& gpu, const Pricing& pricing) {
  const double rating = std::max(gpu.watts, gpu.server_watts);
  const Estimate watts = {std::midpoint(gpu.watts, rating), gpu.watts, rating};
  return watts * within(pricing.pue / 1000);
}

std::optional<Estimate> price_of_gpu_hour(const topology::Gpu& gpu, const Pricing& pricing) {
  if (!pricing.rent && !pricing.purchase) return std::nullopt;
  const double hardware = pricing.rent.value_or(pricing.purchase.value_or(0) / working_hours(pricing));
  const Estimate power = power_cost_an_hour(gpu, pricing);
  return Estimate{hardware + power.likely, hardware + power.low, hardware + power.high};
}

std::optional<double> likely_price(const topology::Gpu& gpu, const Pricing& pricing) {
  const std::optional<Estimate> price = price_of_gpu_hour(gpu, pricing);
  return price ? std::optional(price->likely) : std::nullopt;
}

std::optional<double> price_that_gives(double wanted, const topology::Gpu& gpu, const Pricing& pricing) {
  const double hardware = wanted - power_cost_an_hour(gpu, pricing).likely;
  if (hardware <= 0) return std::nullopt;
  return pricing.purchase ? hardware * working_hours(pricing) : hardware;
}

}  // namespace hopcast::planner
