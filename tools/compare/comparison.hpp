// A comparison's answer, from its rows alone, so that the rows of several runs can be merged.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// `json` has "variants", each with its "index", its "values", and an "error" or a step's figures. Each gains its
// difference from the first of the grid, if that is among them. Writes the file of --csv.
Answer present_comparison(Json json, const Request& request);

// Jobs that name their nodes, run together.
Answer compare_tenants(Request& request);

// Cells of text are quoted, and never begin as a spreadsheet's formulas do.
std::string csv_line(const std::vector<Json>& cells);

}  // namespace hopcast::tools
