// What the commands once declared, and the library now does.
#pragma once

#include "hopcast/planner/search/candidates.hpp"

namespace hopcast::tools {

using planner::chosen_keys;

}  // namespace hopcast::tools
