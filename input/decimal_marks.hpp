// Whether the numbers of a CSV file have decimal points or decimal commas.
#pragma once

#include <optional>
#include <string>

namespace hopcast::input {

// A spreadsheet writes 0.5 as 0,5 in many locales, and 1,024 may then be a little over one or over a thousand. Such a
// cell is read only if the separator or the file's other numbers show its mark to be the decimal one.
class DecimalMarks {
 public:
  explicit DecimalMarks(char separator) : separator_(separator) {}

  // Notes the mark of a cell that is a number, and makes a comma a point. Other cells are left as they are.
  void take(std::string& cell, int line);
  // Throws input::Error for the first cell that is in doubt, given all that have been taken.
  void refuse_doubtful(const std::string& path) const;

 private:
  struct Cell {
    std::string text;
    int line = 0;
  };

  struct Mark {
    bool is_decimal = false;       // some number can be read in no other way
    std::optional<Cell> doubtful;  // the first in which it could be grouping thousands
  };

  char separator_;
  Mark point_;
  Mark comma_;
};

}  // namespace hopcast::input
