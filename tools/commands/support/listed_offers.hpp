// The offers that `capacity` is given: a file of them, or each --cluster with its --price.
#pragma once

#include <vector>

#include "hopcast/planner/questions/offers_file.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

inline constexpr Flag kOffersFlag = {.name = "offers",
                                     .value = "FILE",
                                     .help = "Vendors' offers in CSV or JSON, in place of --cluster and --price",
                                     .group = "Inputs"};

// There is at least one. The request's repeated clusters become theirs.
std::vector<planner::NamedListing> listed_offers(Request& request);

// The same for a fleet that serves, which is never idle.
std::vector<planner::NamedListing> offers_to_serve(Request& request);

// That of the one --cluster and --price.
planner::NamedListing lone_offer(const Request& request);

// Gives the request this offer's --cluster.
void choose_offer(Request& request, const planner::NamedListing& offer);

// Among several, says that one has been sized. `gpus` is zero if no size will do.
void announce_offer(Request& request, const std::string& name, double gpus);

// Of a cluster whose node count was given, and is about to be searched.
void warn_of_node_count(Request& request, const topology::Cluster& cluster);

}  // namespace hopcast::tools
