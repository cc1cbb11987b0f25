// Reads vendors' offers, from JSON or from a spreadsheet's CSV. docs/keys.md has the keys.
#pragma once

#include <string>
#include <vector>

#include "hopcast/input/key_table.hpp"
#include "hopcast/planner/questions/pricing.hpp"

namespace hopcast::planner {

struct NamedListing {
  std::string name;
  Listing listing;
  std::string origin;  // of its cluster, for messages
};

input::KeyTable offer_key_table();

// A name that ends in .csv, .tsv or .txt is a table. A cluster's file is looked for beside this one first, and is not
// opened. Throws input::Error.
std::vector<NamedListing> read_offers_file(const std::string& path, std::vector<std::string>& warnings);

}  // namespace hopcast::planner
