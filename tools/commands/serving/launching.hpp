// --emit for serving: a deployment as the commands that start its engine.
#pragma once

#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// A deployment that names no engine is simulated on that of --emit. Throws input::Error if it names another.
void take_engine_from_emit(Request& request);

// With --emit, the script takes the place of the answer's text.
void add_launch(Answer& answer, const Request& request, const serving::Service& service, const serving::Load& load);

}  // namespace hopcast::tools
