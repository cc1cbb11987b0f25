// Money in words. `currency` is a sign, a code or empty.
#pragma once

#include <string>
#include <string_view>

#include "hopcast/planner/questions/pricing.hpp"

namespace hopcast::tools {

// To three figures, as befits a prediction: "$1,080,000", "4.15 EUR".
std::string money(double amount, std::string_view currency);
std::string short_money(double amount, std::string_view currency);  // "$1.08M"
// With all the figures that a vendor gave.
std::string exact_money(double amount, std::string_view currency);

// "1,080,000", "33.8"
std::string three_figures(double value);
double floored_to_three_figures(double value);

// What the price of the hardware is for: "a GPU-hour" or "a GPU".
std::string_view price_unit(const planner::Pricing& pricing);
// "$2.60 a GPU-hour", with any other terms. Empty if there is no price.
std::string pricing_text(const planner::Pricing& pricing);

}  // namespace hopcast::tools
