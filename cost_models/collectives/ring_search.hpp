#pragma once

#include <vector>

namespace hopcast::cost_models {

// links[a][b]: the NVLinks from GPU a to GPU b.
using LinkCounts = std::vector<std::vector<int>>;
using Rings = std::vector<std::vector<int>>;

// As many rings through all the GPUs as a bounded search finds, each with a link to itself on every hop.
// None if the graph has no ring.
Rings pack_rings(const LinkCounts& links);

}  // namespace hopcast::cost_models
