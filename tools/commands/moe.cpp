#include <cmath>

#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/moe_layer.hpp"
#include "hopcast/tools/render/layer.hpp"

namespace hopcast::tools {
namespace {

using planner::LayerResult;

Examined examine_layer(Request& request) {
  const LayerInputs inputs = load_layer(request);
  const cost_models::Platform platform(inputs.cluster, inputs.profile);
  add_warnings(request, platform);
  const planner::MoeLayer layer(platform, inputs.setup);
  const LayerResult result = layer.simulate(inputs.setup.setting);
  const traces::ByPhase<planner::PhaseTime> alone = {layer.alone(result.setting, traces::kDispatch),
                                                     layer.alone(result.setting, traces::kCombine)};

  Answer answer = layer_answer(layer, result, alone, request.flags.has("model"));
  answer.json["inputs"] = inputs.inputs;
  constexpr int kMostQuickRanks = 32;
  Json keys = to_json(inputs.setup.setting);
  write_keys(keys, inputs.setup.routing);
  if (inputs.setup.lead) keys["lead_us"] = inputs.setup.lead->microseconds();
  return {std::move(answer),
          {inputs.cluster, inputs.setup.model, keys},
          layer_effects(request.flags, layer, result),
          inputs.setup.ep <= kMostQuickRanks && !inputs.setup.exact};
}

Answer run_moe(Request& request) { return answer_and_warn(request, examine_layer); }

}  // namespace

Command moe_command() {
  return {
      .name = "moe",
      .summary = "Predict one MoE layer's dispatch, experts and combine",
      .examples = {"--cluster hgx-h800:8 --model deepseek-v3 --tokens 4096 --backend deepep --overlap two-batch",
                   "--cluster rtx-4090-x4 --model qwen3-30b-a3b --backend aggregated --aggregate-bytes 512KiB --zipf 1",
                   "--cluster dgx-b200 --hidden 4096 --experts 128 --top-k 4 --expert-ffn-hidden 1536 --tokens 64"},
      .flags = layer_flags(),
      .run = run_moe};
}

}  // namespace hopcast::tools
