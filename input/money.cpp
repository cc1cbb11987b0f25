#include "hopcast/input/money.hpp"

#include <algorithm>
#include <array>
#include <regex>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"

namespace hopcast::input {
namespace {

// The sign of a currency's code. Any other code is taken for a kind of dollar or peso.
std::string_view sign_of(std::string_view currency) {
  constexpr auto kSigns = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"EUR", "€"}, {"GBP", "£"}, {"JPY", "¥"}, {"CNY", "¥"}, {"RMB", "¥"}, {"INR", "₹"}});
  for (const auto& [code, sign] : kSigns) {
    if (currency == code || currency == sign) return sign;
  }
  return "$";
}

}  // namespace

Money split_money(std::string_view cell, bool has_no_thousandths) {
  // No price is longer, and the library's matcher recurses for each letter.
  constexpr std::size_t kLongest = 64;
  if (cell.size() > kLongest) return {"", std::string(cell)};
  static const std::regex kNoBreakSpaces("\u00a0|\u202f");
  static const std::regex kSigned(R"((\$|€|£|¥|₹|[A-Z]{3})? ?([\d., ]*\d) ?(\$|€|£|¥|₹|[A-Z]{3})?)");
  static const std::regex kGrouped(R"([1-9]\d{0,2}([., ])\d{3}((?:\1\d{3})*(?:(?!\1)[.,]\d+)?))");

  const std::string text = std::regex_replace(std::string(cell), kNoBreakSpaces, " ");
  std::smatch parts;
  if (!std::regex_match(text, parts, kSigned) || (parts[1].matched && parts[3].matched)) return {"", text};
  Money money = {parts[1].str() + parts[3].str(), parts[2]};
  if (std::smatch groups; std::regex_match(money.number, groups, kGrouped)) {
    const char mark = groups[1].str()[0];
    const bool is_lone_mark = mark != ' ' && groups[2].length() == 0;
    if (!is_lone_mark || has_no_thousandths) std::erase(money.number, mark);
  }
  return money;
}

bool could_be_one_currency(std::string_view a, std::string_view b) {
  return a == b || ((a == sign_of(a) || b == sign_of(b)) && sign_of(a) == sign_of(b));
}

std::string share_of_percentage(const std::string& cell) {
  if (!cell.ends_with('%')) return cell;
  std::string number = cell.substr(0, cell.find_last_of("0123456789") + 1);
  std::ranges::replace(number, ',', '.');
  const std::optional<double> percent = parse_number(number);
  // With an exponent and no mark, it says nothing of the file's decimal mark.
  constexpr double kMillionthsInPercent = 1e4;
  return percent ? fmt::format("{:.0f}e-6", *percent * kMillionthsInPercent) : cell;
}

}  // namespace hopcast::input
