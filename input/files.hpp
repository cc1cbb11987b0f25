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

// The old file stays whole unless the new one is.
void replace_file(const std::string& path, std::string_view text);

// Calls `row` with each line's number and its cells in the named columns, of which there are 4, 6 or 7. The header may
// have them in any order, among others. Empty rows and lines that begin with # are passed over.
using CsvRow = std::function<void(int line, const std::vector<std::string_view>& cells)>;
void read_csv(const std::string& path, const Names& columns, sim::Bytes limit, const CsvRow& row);

}  // namespace hopcast::input
