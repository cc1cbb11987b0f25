// The fewest replicas that carry a load within its limits, found by simulating.
#pragma once

#include "hopcast/serving/search/candidates.hpp"

namespace hopcast::serving {

// Starts from the candidate's own counts. Empty if it would need more than `most_gpus`, or no number of them helps.
std::optional<ServingPlan> with_fewest_replicas(const SearchContext& context, const Candidate& candidate,
                                                int most_gpus);

}  // namespace hopcast::serving
