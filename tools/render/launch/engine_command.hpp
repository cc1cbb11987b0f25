// A serving deployment as the shell script that starts it. docs/frameworks.md describes what each engine is given.
#pragma once

#include <string>
#include <string_view>

#include "hopcast/serving/description/load.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::tools {

// `model_argument` is the user's --model, and `summary` a sentence or two for the head of the file. Throws
// input::Error, naming the deployment's key, for what the engine cannot be told.
std::string engine_launch_text(const serving::Service& service, const serving::Load& load,
                               std::string_view model_argument, std::string_view summary);

}  // namespace hopcast::tools
