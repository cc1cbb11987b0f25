#pragma once

#include <vector>

namespace hopcast::cost_models {

// links[a][b]: the NVLinks from GPU a to GPU b.
using LinkCounts = std::vector<std::vector<int>>;
using Rings = std::vector<std::vector<int>>;

// As many rings through all the GPUs as a bounded search finds, each with a link to itself on every hop.
// None if the graph has no ring.
Rings pack_rings(const LinkCounts& links);

// Walecki's zigzags through GPUs that are all linked to each other.

// 2 (count - 1) rings, which together take each link twice. At least three GPUs.
Rings zigzag_rings(int count);
// For an even count, a path from each GPU to the one opposite. Together they take each link once.
Rings zigzag_paths(int count);

}  // namespace hopcast::cost_models
