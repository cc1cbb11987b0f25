// The variants of a comparison: every combination of the clusters, models, jobs and --vary values.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

struct GridAxis {
  std::string name;  // as the user wrote it
  std::string flag;  // that it sets, or else
  std::string key;   // the key of --set
  std::vector<std::string> values;
};

// The last axis varies fastest, and variant 0 is the baseline.
struct Grid {
  std::vector<GridAxis> axes;

  std::size_t size() const;
  // By the name of each axis.
  Json values(std::size_t variant) const;
  Request apply(Request request, std::size_t variant) const;
};

Grid read_grid(Request& request);

}  // namespace hopcast::tools
