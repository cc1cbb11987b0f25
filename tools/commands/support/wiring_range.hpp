// How much an answer depends on PCIe wiring that the user did not give.
#pragma once

#include <functional>

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::tools {

// `time_on` gives the answer's main time on another cluster. `subject` begins a sentence about it, as "The copy" does.
void add_wiring_range(Answer& answer, const topology::Cluster& cluster, std::string_view subject, sim::Duration time,
                      const std::function<sim::Duration(const topology::Cluster&)>& time_on);

}  // namespace hopcast::tools
