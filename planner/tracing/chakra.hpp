// A replay as Chakra execution traces, one for each rank, with the times that it predicts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hopcast/planner/replay/replay.hpp"

namespace hopcast::planner {

// Gives each file in turn, with the end of its name: "3.et", and for ASTRA-sim's map of groups, "groups.json".
// Without `ranks` it is all of them. Throws input::Error, before any file, if they are too large.
using ChakraFile = std::function<void(const std::string& ending, const std::string& content)>;
void export_chakra(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
                   std::vector<traces::Rank> ranks, const ChakraFile& save);

}  // namespace hopcast::planner
