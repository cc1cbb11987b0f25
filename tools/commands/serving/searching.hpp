// `plan` and `capacity` with --load.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

Answer plan_deployment(Request& request);
Answer size_deployment(Request& request);

}  // namespace hopcast::tools
