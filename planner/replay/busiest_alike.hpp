// Uneven routing loads each link of an expert exchange differently, so no two ranks fold. But every rank waits for the
// busiest link, so little changes if the links that do the same job all carry as much as the busiest of them.
#pragma once

#include <map>

#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::planner {

// Raises the loads, which are in bytes, to that. Returns what it added, by kind of link.
std::map<std::string_view, sim::Bytes> raise_to_busiest_alike(std::vector<sim::Use>& loads,
                                                              const cost_models::Machine& machine);

// A degraded link or a hashed uplink is like no other.
bool has_links_alike(const topology::Cluster& cluster);

}  // namespace hopcast::planner
