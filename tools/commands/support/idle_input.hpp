// Warnings of input that is accepted but has no effect on the answer.
#pragma once

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/planner/key_effects.hpp"
#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

void append(planner::KeyEffects& effects, const planner::KeyEffects& more);

void warn_of_idle_keys(Request& request, const planner::KeyEffects& effects);
// The same for the results of a search, in which such a key may yet have made other plans lose.
void warn_of_keys_idle_in_plans(Request& request, planner::KeyEffects effects);

// For those of `flags` that were given. `why` completes "has no effect".
void warn_of_idle_flags(Request& request, const input::Names& flags, std::string_view why);
// The same for --model, --job, the job's keys, and --set on either, where no job is loaded.
void warn_of_unused_job(Request& request, std::string_view why);

// Of the cluster's keys and the flags of `transfer`.
planner::KeyEffects copy_effects(const input::Object& flags, const cost_models::Machine& machine,
                                 const cost_models::CopyRequest& copy, const cost_models::CopyResult& result);

// Of the cluster's keys and the flags of `moe`.
planner::KeyEffects layer_effects(const input::Object& flags, const planner::MoeLayer& layer,
                                  const planner::LayerResult& result);

// Of plain copies that put these loads on the links.
planner::ClusterUse copies_use(const cost_models::Machine& machine,
                               const std::vector<cost_models::ResourceLoad>& loads);

}  // namespace hopcast::tools
