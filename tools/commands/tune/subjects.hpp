// What `tune` can tune.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

Answer tune_moe(Request& request);
Answer tune_gradients(Request& request);
Answer tune_transfer(Request& request);
Answer tune_collective(Request& request);

}  // namespace hopcast::tools
