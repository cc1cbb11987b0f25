// A spreadsheet's cells that are formatted as money, with grouped thousands, or as percentages.
#pragma once

#include <string>
#include <string_view>

namespace hopcast::input {

struct Money {
  std::string currency;  // such as "$" or "EUR", or empty
  std::string number;    // whatever is left of the cell
};

// "$32,500.00" is "$" and "32500.00", and "32 500,00 EUR" is "EUR" and "32500,00". A lone mark before three digits, as
// in "45,000", is kept unless the number `has_no_thousandths`.
Money split_money(std::string_view cell, bool has_no_thousandths = false);

// Whether two signs or codes can mean the same money, as "$" and "USD" can.
bool could_be_one_currency(std::string_view a, std::string_view b);

// "62,5%" is a number equal to 0.625. Any other cell is returned as it is.
std::string share_of_percentage(const std::string& cell);

}  // namespace hopcast::input
