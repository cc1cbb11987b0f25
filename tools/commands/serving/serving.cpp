#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/run.hpp"
#include "hopcast/tools/commands/serving/launching.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/render/serving/run_answer.hpp"

namespace hopcast::tools {
namespace {

Answer run_serving(Request& request) {
  take_engine_from_emit(request);
  const serving::Scenario scenario = load_serving(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(scenario.cluster, profile);
  add_warnings(request, platform);
  const serving::Requests requests = draw_requests(scenario.load);
  const serving::Service service(platform, scenario.model, scenario.deployment, longest_of(requests),
                                 request.flags.flag("exact", false));
  std::ranges::copy(service.warnings(), std::back_inserter(request.warnings));
  const serving::RunRecord record = run_requests(service, requests);
  Answer answer = run_answer(service, scenario.load, record, outcome_of(record, requests, scenario.load.limits));
  if (request.has_report || request.flags.flag("curve", false))
    add_load_curve(answer, scenario, load_curve(scenario, platform));
  add_launch(answer, request, service, scenario.load);
  return answer;
}

}  // namespace

Command serving_command() {
  std::vector<Flag> flags = {{"curve", "", "Also simulate lighter and heavier loads"},
                             kEngineEmitFlag,
                             {"exact", "", "Price every step anew, rather than interpolate; much slower"},
                             kModelFlag};
  for (const Flag& flag : serving_flags()) flags.push_back(flag);
  return {.name = "serving",
          .summary = "Simulate a deployment under a load, request by request: throughput, TTFT and TPOT",
          .examples = {"--cluster dgx-h100 --model llama-3.1-70b --deployment examples/serving/tp4.json \\\n"
                       "    --load examples/serving/chat.json",
                       "--cluster rtx-4090-x4 --model llama-3.1-8b --set deployment.replicas=4 --curve \\\n"
                       "    --load '{\"input_tokens\": 1000, \"output_tokens\": 200, \"concurrency\": 32}'"},
          .flags = flags,
          .run = run_serving};
}

}  // namespace hopcast::tools
