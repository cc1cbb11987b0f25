// What an answer says of the routing that it assumed.
#pragma once

#include "hopcast/planner/search/search_tables.hpp"
#include "hopcast/tools/render/answers/assumptions.hpp"

namespace hopcast::tools {

// For plans that assumed balanced routing: each again under a real router's imbalance. Empty for any others.
std::vector<SkewedPlan> under_learned_routing(planner::SearchTables& tables,
                                              const std::vector<planner::Prediction>& plans);

}  // namespace hopcast::tools
