#include <algorithm>

#include "hopcast/planner/moe/tuning.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/tune/subjects.hpp"
#include "hopcast/tools/render/answers/tuned_layer.hpp"
#include "hopcast/tools/render/layer.hpp"

namespace hopcast::tools {
namespace {

using planner::Tuning;
using planner::TuningOptions;

// The user's own flags, and then the setting's.
std::string moe_line(const Request& request, const planner::LayerSetting& setting) {
  const Json chosen = to_json(setting);
  const std::vector<traces::Key> of_exchange = traces::exchange_keys();
  std::vector<std::pair<std::string, std::string>> flags;
  for (const std::string& key : request.flags.keys()) {
    const bool is_chosen = chosen.contains(key) || std::ranges::count(of_exchange, key, &traces::Key::name) > 0;
    if (request.flags.has(key) && !is_chosen && key != "what" && key != "json" && key != "max_latency_us")
      flags.emplace_back(key, request.flags.text(key));
  }
  for (const std::string& set : request.sets) flags.emplace_back("set", set);
  for (const auto& [key, value] : chosen.items()) {
    if (!key.ends_with("_dtype") || request.flags.has(key))
      flags.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return command_text("moe", flags);
}

}  // namespace

Answer tune_moe(Request& request) {
  const input::Object& flags = request.flags;
  const LayerInputs inputs = load_layer(request);
  const cost_models::Platform platform(inputs.cluster, inputs.profile);
  add_warnings(request, platform);
  warn_of_idle_keys(request, planner::cluster_key_effects(inputs.cluster, {}));
  const planner::MoeLayer layer(platform, inputs.setup);
  TuningOptions options = {.held = flags, .progress = request.progress};
  if (flags.has("max_latency_us")) options.max_latency = sim::microseconds(flags.number("max_latency_us", {0, 1e9}));
  const Tuning tuning = tune(layer, options);

  Answer answer = tuned_layer_answer(layer, tuning, options);
  answer.json["inputs"] = inputs.inputs;
  answer.text += "\nFor its details:\n" + moe_line(request, tuning.best().setting);
  return answer;
}

}  // namespace hopcast::tools
