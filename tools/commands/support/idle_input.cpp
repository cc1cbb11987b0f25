#include "hopcast/tools/commands/support/idle_input.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "hopcast/planner/key_conditions.hpp"

namespace hopcast::tools {
namespace {

planner::KeyEffects flag_effects(const input::Object& flags, const planner::KeyConditions& conditions) {
  planner::KeyEffects effects;
  for (const std::string& flag : flags.keys()) {
    if (flags.has(flag)) effects.push_back({flag, flag_name(flag), planner::without(first_unmet(conditions, flag))});
  }
  return effects;
}

planner::KeyConditions copy_conditions(const cost_models::CopyRequest& copy, const cost_models::CopyRoute& route) {
  const bool has_chunks = copy.chunk > sim::Bytes() && copy.chunk < copy.size;
  return {
      {{"streams"}, has_chunks || copy.streams == 1, "a --chunk that is smaller than --size"},
      {{"chunk"}, has_chunks, "a larger --size"},
      {{"store_and_forward"},
       route.legs.size() > 1 || !copy.store_and_forward,
       "a copy that stops on its way, as a bounce through the host does"},
      {{"engine"}, route.name != "gpudirect", "a GPU that moves the bytes; here the NICs do"},
  };
}

planner::KeyConditions layer_conditions(const planner::MoeLayer& layer, const planner::LayerSetting& setting) {
  using traces::Backend;
  const traces::RoutingSpec& routing = layer.setup().routing;
  const Backend backend = setting.exchange.backend;
  const bool draws_tokens = backend == Backend::deepep || backend == Backend::aggregated;
  const bool has_waves = setting.overlap == planner::Overlap::waves;
  return {
      {{"exact"}, backend == Backend::aggregated, "the aggregated back end"},
      {{"sms"}, !has_waves || backend != Backend::deepep, "kernels of DeepEP's own; its waves run within the experts'"},
      {{"seed"}, routing.skew == traces::Skew::zipf, "zipf routing"},
      {{"even_placement"}, routing.skew != traces::Skew::balanced || draws_tokens, "skewed routing"},
      {{"node_limit"}, layer.groups()[0].comm().is_networked(), "experts on several nodes"},
      {{"node_limit"}, draws_tokens, "the deepep or aggregated back end, which send a token once for several experts"},
  };
}

}  // namespace

void append(planner::KeyEffects& effects, const planner::KeyEffects& more) {
  effects.insert(effects.end(), more.begin(), more.end());
}

void warn_of_idle_keys(Request& request, const planner::KeyEffects& effects) {
  for (std::string& warning : idle_key_warnings(effects)) request.warnings.push_back(std::move(warning));
}

void warn_of_keys_idle_in_plans(Request& request, planner::KeyEffects effects) {
  for (planner::KeyEffect& effect : effects) {
    if (!effect.why_none.empty()) effect.why_none.insert(0, "on the plans shown ");
  }
  warn_of_idle_keys(request, effects);
}

void warn_of_idle_flags(Request& request, const input::Names& flags, std::string_view why) {
  for (const std::string_view flag : flags) {
    if (request.flags.has(flag)) request.warnings.push_back(fmt::format("{} has no effect {}", flag_name(flag), why));
  }
}

void warn_of_unused_job(Request& request, std::string_view why) {
  input::Names flags = {"model", "job"};
  for (const traces::Key& key : traces::job_keys()) flags.push_back(key.name);
  warn_of_idle_flags(request, flags, why);
  for (const std::string& set : request.sets) {
    if (set.starts_with("model.") || set.starts_with("job."))
      request.warnings.push_back(fmt::format("--set {} has no effect {}", input::printable(set), why));
  }
}

planner::KeyEffects copy_effects(const input::Object& flags, const cost_models::Machine& machine,
                                 const cost_models::CopyRequest& copy, const cost_models::CopyResult& result) {
  planner::KeyEffects effects = flag_effects(flags, copy_conditions(copy, result.route));
  append(effects, cluster_key_effects(machine.cluster(), copies_use(machine, result.loads)));
  return effects;
}

planner::KeyEffects layer_effects(const input::Object& flags, const planner::MoeLayer& layer,
                                  const planner::LayerResult& result) {
  planner::KeyEffects effects = flag_effects(flags, layer_conditions(layer, result.setting));
  append(effects, planner::cluster_key_effects(layer.groups()[0].platform().cluster(),
                                               {.links = planner::kinds_of(result.links)}));
  return effects;
}

planner::ClusterUse copies_use(const cost_models::Machine& machine,
                               const std::vector<cost_models::ResourceLoad>& loads) {
  std::set<std::string_view> kinds;
  for (const cost_models::ResourceLoad& load : loads) kinds.insert(machine.kind(load.resource));
  return {.links = std::vector<std::string>(kinds.begin(), kinds.end()), .runs_nccl = false};
}

}  // namespace hopcast::tools
