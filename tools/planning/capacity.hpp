// What `capacity` shares between training and serving.
#pragma once

#include <optional>

#include "hopcast/planner/search/search.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// One --cluster.
struct Offer {
  std::string name;
  planner::Scenario scenario;
  std::optional<double> price;  // of a GPU-hour
};

// A count in which k, M, B or G, and T are powers of ten.
double read_token_count(const input::Object& flags, std::string_view key);

// "Cluster  hgx-h800: nodes of 8 ..., at 2 a GPU-hour"
std::string offer_line(const Offer& offer);

// The argument of --cluster, with this count in place of any that it had.
std::string with_node_count(const std::string& cluster, int nodes);

planner::SearchOptions capacity_search(const Request& request, std::size_t index, std::size_t count);

Answer training_capacity(Request& request, const std::vector<Offer>& offers);
Answer serving_capacity(Request& request, const std::vector<Offer>& offers, bool holds_batch);

}  // namespace hopcast::tools
