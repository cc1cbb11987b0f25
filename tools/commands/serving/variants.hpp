// `compare` with --load.
#pragma once

#include "hopcast/tools/commands/support/grid.hpp"

namespace hopcast::tools {

// Of the first variant, leaving out what the others change.
std::string serving_heading(const Request& request, const Grid& grid);

// A variant's figures, or an "error" if its deployment cannot run. Bad input is thrown.
Json serving_variant(Request& variant);

}  // namespace hopcast::tools
