// Reading and writing whole files. Every failure is an input::Error that names the file.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/input/error.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::input {

// Unzipped, if it is gzipped.
std::string read_file(const std::string& path, sim::Bytes limit);

// The old file stays whole unless the new one is, and keeps its mode. Within a command, nothing is written until the
// command has its answer, and never over one of its inputs.
void replace_file(const std::string& path, std::string_view text);

// Calls `row` with each line's number and its cells in the named columns. The header may have them in any order and
// case, among others, and below a title. Commas, semicolons or tabs separate the cells, and a decimal comma is given as
// a point. Empty rows and lines that begin with # are passed over.
using CsvRow = std::function<void(int line, const std::vector<std::string_view>& cells)>;
void read_csv(const std::string& path, const Names& columns, sim::Bytes limit, const CsvRow& row);

struct CsvColumns {
  Names required;
  Names optional;                        // their cells follow the others, and are empty if the header lacks them
  bool rows_may_open_with_hash = false;  // as "#1" does. A comment then needs a space after its #
  // Changes a cell before its decimal mark is judged. May be empty.
  std::function<void(int line, std::string_view column, std::string& cell)> tidy = {};
};
// Returns the headings that name none of the columns.
std::vector<std::string> read_csv_columns(const std::string& path, const CsvColumns& columns, sim::Bytes limit,
                                          const CsvRow& row);

}  // namespace hopcast::input
