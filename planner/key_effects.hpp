// Which of the keys that the user gave have no effect on an answer, and why. docs/commands.md has the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

struct KeyEffect {
  std::string key;           // as --set names it, such as "job.prefetch"; a command's own flag has no part
  std::string where;         // "--prefetch", or "job.json: prefetch"
  std::string why_none;      // completes "has no effect"; empty if no rule says so
  bool is_asked_for = true;  // and not just describing a machine or a model, or turned off in a file
};

using KeyEffects = std::vector<KeyEffect>;

// What an answer asks of a cluster.
struct ClusterUse {
  // The kinds of link that carry traffic, if that is known.
  std::optional<std::vector<std::string>> links;
  bool runs_nccl = true;
  bool runs_steps = false;
  bool picks_algorithms = false;  // rather than leave them to NCCL
};

// `links` are any records with a `kind`.
template <class Links>
std::vector<std::string> kinds_of(const Links& links) {
  std::vector<std::string> kinds;
  for (const auto& link : links) kinds.push_back(link.kind);
  return kinds;
}

KeyEffects cluster_key_effects(const topology::Cluster& cluster, const ClusterUse& use);
// `job` is the scenario's own, or a plan that a search made from it.
KeyEffects job_key_effects(const Scenario& scenario, const traces::Job& job);
KeyEffects model_key_effects(const Scenario& scenario, const traces::Job& job);
// All three.
KeyEffects key_effects(const Scenario& scenario, const Prediction& prediction);

// Whether a key was typed for this one question, as a flag or in JSON given in place, and is not from a file that
// serves many.
bool is_typed(const input::Object& file, std::string_view key);

// A warning for each key that has no effect wherever it is listed, as it may be for several plans or variants.
std::vector<std::string> idle_key_warnings(const KeyEffects& effects);

}  // namespace hopcast::planner
