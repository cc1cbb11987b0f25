#pragma once

#include <map>
#include <set>

#include "hopcast/planner/replay/priced_group.hpp"

namespace hopcast::planner {

using Exchanges = std::map<int, std::set<Exchange>>;  // by communicator

// All that a program issues, each once.
Exchanges exchanges_of(const traces::Trace& trace, const traces::Program& program);

}  // namespace hopcast::planner
