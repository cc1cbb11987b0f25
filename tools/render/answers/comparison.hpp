// A comparison's answer, from its rows alone, so that the rows of several runs can be merged.
#pragma once

#include "hopcast/planner/questions/what_if.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// A step's figures in a variant's row.
Json outcome_json(const planner::Outcome& outcome, const planner::Scenario& scenario);
// The keys of a row that say what its network is. There are none if it uses none.
Json network_json(const topology::Cluster& cluster);

// `json` has "variants", each with its "index", its "values", and an "error" or a step's figures. Each gains its
// difference from the first of the grid, if that is among them.
Answer comparison_answer(Json json);

// Of that answer's "variants".
std::string comparison_csv(const Json& variants);

// The same with these keys after each variant's values.
std::string variants_csv(const Json& variants, const std::vector<std::string>& keys);

// "tp 2, nic_gbps 200"
std::string variant_label(const Json& row);
// A sentence after a space, if the comparison has only some of its grid's variants.
std::string part_of_grid(const Json& comparison);

// Cells of text are quoted, and never begin as a spreadsheet's formulas do.
std::string csv_line(const std::vector<Json>& cells);

}  // namespace hopcast::tools
