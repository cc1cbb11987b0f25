// The steps of `capacity`.
#pragma once

#include <optional>

#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/planner/search/search.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// One --cluster.
using planner::Offer;

// A count in which k, M, B or G, and T are powers of ten.
double read_token_count(const input::Object& flags, std::string_view key);

// The argument of --cluster, with this count in place of any that it had.
std::string with_node_count(const std::string& cluster, int nodes);

// The search reports its progress as part `index` of `count` equal parts.
planner::SearchOptions capacity_search(const Request& request, std::size_t index, std::size_t count);

Answer training_capacity(Request& request, const std::vector<Offer>& offers);
Answer serving_capacity(Request& request, const std::vector<Offer>& offers, bool holds_batch);

}  // namespace hopcast::tools
