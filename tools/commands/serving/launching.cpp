#include "hopcast/tools/commands/serving/launching.hpp"

#include <fmt/core.h>

#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/render/launch/engine_command.hpp"

namespace hopcast::tools {

void take_engine_from_emit(Request& request) {
  if (!request.flags.has("emit")) return;
  const auto engine = request.flags.choice<serving::Engine>("emit", cost_models::kServingEngineNames);
  const input::Object file = deployment_file(request);
  if (!file.has("engine")) {
    request.sets.push_back(fmt::format("deployment.engine={}", name_of(engine)));
  } else if (file.choice<serving::Engine>("engine", cost_models::kServingEngineNames) != engine) {
    request.flags.fail("emit", fmt::format("the deployment is for {}, and each engine means its limits differently; to "
                                           "simulate this one, add --set deployment.engine={}",
                                           file.text("engine"), name_of(engine)));
  }
}

void add_launch(Answer& answer, const Request& request, const serving::Service& service, const serving::Load& load) {
  if (!request.flags.has("emit")) return;
  answer.text =
      engine_launch_text(service, load, request.flags.text("model"), answer.json["summary"].get<std::string>());
  answer.json["settings"] = answer.text;
}

}  // namespace hopcast::tools
