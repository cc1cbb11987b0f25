#include "hopcast/input/decimal_marks.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"
#include "hopcast/input/quantity.hpp"

namespace hopcast::input {
namespace {

// As 1,024 and 512.000 can, but not 0,125 or 1024,000.
bool could_group_thousands(std::string_view number, std::size_t mark) {
  const std::size_t end = std::min(number.find_first_not_of("0123456789", mark + 1), number.size());
  const bool has_exponent = number.substr(end).find_first_of("eE") == 0;
  return mark >= 1 && mark <= 3 && number[0] != '0' && end - mark - 1 == 3 && !has_exponent;
}

}  // namespace

void DecimalMarks::take(std::string& cell, int line) {
  const std::size_t place = cell.find_first_of(".,");
  if (place == std::string::npos) return;
  std::string with_point = cell;
  with_point[place] = '.';
  if (!parse_quantity(with_point)) return;
  Mark& mark = cell[place] == '.' ? point_ : comma_;
  if (!could_group_thousands(cell, place)) {
    mark.is_decimal = true;
  } else if (!mark.doubtful) {
    mark.doubtful = {cell, line};
  }
  cell = std::move(with_point);
}

void DecimalMarks::refuse_doubtful(const std::string& path) const {
  // Spreadsheets separate cells with semicolons where the comma is taken for decimals.
  const Mark& usual = separator_ == ';' ? comma_ : point_;
  for (const Mark* mark : {&point_, &comma_}) {
    const Mark& other = mark == &point_ ? comma_ : point_;
    const bool is_settled = !other.is_decimal && (mark->is_decimal || mark == &usual);
    if (is_settled || !mark->doubtful) continue;
    throw Error(fmt::format("{}:{}", path, mark->doubtful->line),
                fmt::format("the mark in '{}' could be a decimal one or could group thousands; save the numbers "
                            "without grouping, and with commas between the cells",
                            printable(mark->doubtful->text)));
  }
}

}  // namespace hopcast::input
