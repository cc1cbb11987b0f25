// How much an answer depends on where ECMP happens to send each connection.
#pragma once

#include <functional>

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::tools {

// `time_on` gives the answer's main time on the cluster with another routing_seed, and is called from several threads.
// `subject` is what takes that time, such as "a step".
void add_hashing_range(Answer& answer, const topology::Cluster& cluster, std::string_view subject, sim::Duration time,
                       const std::function<sim::Duration(const topology::Cluster&)>& time_on);

}  // namespace hopcast::tools
