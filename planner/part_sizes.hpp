// What each part of a model takes of one rank's memory, whichever stage holds it.
#pragma once

#include "hopcast/planner/footprints.hpp"
#include "hopcast/planner/memory.hpp"
#include "hopcast/traces/graph/counts.hpp"

namespace hopcast::planner {

// Each is by Part::index().
struct PartSizes {
  std::vector<traces::ByFamily<traces::Weights>> weights;
  std::vector<Footprint> footprints;
  std::vector<traces::RequestCache> caches;
};
PartSizes part_sizes(const traces::Model& model, const traces::Job& job);

// With the sizes of any job that has the same parts.
Memory estimate_memory(const traces::Model& model, const traces::Job& job, const cost_models::Profile& profile,
                       const topology::Cluster& cluster, const PartSizes& sizes);

using PartsBySlot = std::vector<std::vector<traces::Part>>;

// The same as that estimate's fits(), but it stops at the first stage that does not.
bool fits_in_memory(const traces::Model& model, const traces::Job& job, const cost_models::Profile& profile,
                    const topology::Cluster& cluster, const PartSizes& sizes, const PartsBySlot& parts);

}  // namespace hopcast::planner
