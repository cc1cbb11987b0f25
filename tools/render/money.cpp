#include "hopcast/tools/render/money.hpp"

#include <array>
#include <cctype>
#include <cmath>

#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

// A sign goes before the number, and a code after it.
std::string with_currency(const std::string& number, std::string_view currency) {
  if (currency.empty()) return number;
  const bool is_code = std::isalpha(static_cast<unsigned char>(currency.back())) != 0;
  return is_code ? fmt::format("{} {}", number, currency) : fmt::format("{}{}", currency, number);
}

// The power of ten of the third figure.
int third_place(double value) { return value > 0 ? static_cast<int>(std::floor(std::log10(value))) - 2 : 0; }

}  // namespace

std::string three_figures(double value) {
  const double unit = std::pow(10, third_place(value));
  const double rounded = std::round(value / unit) * unit;
  const int decimals = -third_place(rounded);
  return decimals > 0 ? fmt::format("{:.{}f}", rounded, decimals) : grouped(rounded);
}

double floored_to_three_figures(double value) {
  const double unit = std::pow(10, third_place(value));
  constexpr double kRoundingError = 1e-9;
  return std::floor(value / unit + kRoundingError) * unit;
}

std::string money(double amount, std::string_view currency) { return with_currency(three_figures(amount), currency); }

std::string short_money(double amount, std::string_view currency) {
  constexpr std::array kSuffixes = {"", "k", "M", "B", "T"};
  constexpr double kRoundsToThousand = 999.5;
  std::size_t power = 0;
  for (; amount >= kRoundsToThousand && power + 1 < kSuffixes.size(); ++power) amount /= 1000;
  return with_currency(three_figures(amount) + kSuffixes[power], currency);
}

std::string exact_money(double amount, std::string_view currency) {
  const std::string cents = fmt::format("{:.2f}", amount);
  if (amount >= 100 && amount == std::round(amount)) return with_currency(grouped(amount), currency);
  return with_currency(std::stod(cents) == amount ? cents : fmt::format("{}", amount), currency);
}

std::string_view price_unit(const planner::Pricing& pricing) { return pricing.purchase ? "a GPU" : "a GPU-hour"; }

std::string pricing_text(const planner::Pricing& pricing) {
  if (!pricing.rent && !pricing.purchase) return "";
  const double price = pricing.purchase.value_or(pricing.rent.value_or(0));
  std::string text = fmt::format("{} {}", exact_money(price, pricing.currency), price_unit(pricing));
  if (pricing.purchase)
    text += fmt::format(" over {:g} year{} at {:g}% use", pricing.years, pricing.years == 1 ? "" : "s",
                        100 * pricing.utilisation);
  if (pricing.power_price > 0)
    text += fmt::format(", and {} a kWh", exact_money(pricing.power_price, pricing.currency));
  if (pricing.pue > 1) text += fmt::format(" with a PUE of {:g}", pricing.pue);
  return text;
}

}  // namespace hopcast::tools
