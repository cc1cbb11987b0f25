#include "hopcast/planner/key_effects.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/planner/idle_keys.hpp"
#include "hopcast/planner/key_conditions.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/traces/experts/load.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::planner {
namespace {

bool is_among(std::string_view key, const input::Names& keys) { return std::ranges::count(keys, key) > 0; }

bool has_uneven_gpus(const topology::Cluster& cluster) {
  const bool has_slow = std::ranges::any_of(cluster.flaws().gpu_speeds, [](const auto& gpu) { return gpu.second < 1; });
  const double mean_flops = peak_flops(cluster) / cluster.gpu_count();
  return has_slow || std::abs(cluster.gpu(0).fp16_flops / mean_flops - 1) > 1e-9;
}

std::string why_job_key_is_idle(std::string_view key, const Scenario& scenario, const traces::Job& job) {
  const std::string_view lack = what_key_lacks(key, scenario.model, job, scenario.cluster.gpu_count());
  if (!lack.empty()) return without(lack);
  if (key == "rebalance_threshold" && !has_uneven_gpus(scenario.cluster))
    return "without a GPU that is slower than others";
  if (key == "active_experts_only" && expert_load(scenario.model, job).active_in_step > 1 - 1e-9)
    return "with a batch so large that every expert gets a token in every step";
  return "";
}

// Whether the value is the one that a job of the same framework, phase and precision has anyway.
bool is_default(std::string_view key, const traces::Job& job) {
  const nlohmann::ordered_json own = to_json(job);
  nlohmann::ordered_json plain;
  for (const char* kept :
       {"seq_len", "global_batch", "framework", "framework_version", "phase", "precision", "moe_backend"}) {
    if (kept != key && own.contains(kept)) plain[kept] = own[kept];
  }
  const nlohmann::ordered_json defaults = to_json(traces::read_job(input::Object::parse(plain.dump(), "")));
  return defaults.contains(key) && own.contains(key) && defaults[std::string(key)] == own[std::string(key)];
}

// `given` is a value as the job file has it: it may be text whatever its key's type, or a list.
bool turns_off(const nlohmann::ordered_json& given) {
  return given == false || given == 0 ||
         (given.is_string() && is_among(given.get_ref<const std::string&>(), {"false", "0", "none"}));
}

// A job file lists its defaults and what is off, as `plan` writes it, and so does the command that `plan` prints. Such
// values ask for nothing, so none of them is ignored.
bool asks_for_nothing(std::string_view key, const input::Object& file, const traces::Job& job, bool is_given_off) {
  const nlohmann::ordered_json value = to_json(job).value(key, nlohmann::ordered_json());
  const bool is_off = value == false || value == 0 || is_given_off;
  const bool is_listed = !is_typed(file, key) || is_among(key, searched_keys());
  return is_listed ? is_off || is_default(key, job) : is_off && (value.is_null() || is_default(key, job));
}

// Those that hold whatever is asked of the model.
KeyConditions model_file_conditions(const traces::Model& model) {
  KeyConditions conditions;
  for (const traces::OptionalKeys& group : optional_keys(model))
    conditions.push_back({group.keys, group.are_used, group.need});
  return conditions;
}

// Published configs have these keys whether or not they count.
KeyConditions typed_model_conditions(const Scenario& scenario, const traces::Job& job) {
  const traces::Model& model = scenario.model;
  const input::Object& file = scenario.model_file;
  const bool sizes_experts = model.experts.count > 0 && !file.has("expert_ffn_hidden");
  const int ranks_in_node = std::max(scenario.cluster.type({}).gpu_count(), scenario.cluster.spec().nvlink_domain);
  const bool spans_nodes = scenario.cluster.gpu_count() > ranks_in_node && job.ep > 1;
  return {
      {{"kv_heads", "head_dim"}, model.latents.kv_rank == 0, "plain attention; the model has a kv_lora_rank"},
      {{"ffn_hidden"}, model.ffn_hidden > 0 || sizes_experts, "dense_layers"},
      {{"shared_experts"}, !file.has("shared_ffn_hidden"), "leaving out shared_ffn_hidden, which wins"},
      {{"expert_weights", "attention_bits", "mlp_bits", "shared_expert_bits", "expert_bits", "output_bits"},
       job.serves(),
       "phase prefill or decode; training keeps its weights in 16 bits"},
      {{"expert_weights"}, model.bits.experts == 0, "leaving out expert_bits, which wins"},
      {{"output_bits"}, !model.tied_embeddings || job.pp > 1, "an output matrix of its own"},
      {{"mtp_layers"}, !job.serves(), "phase train; `hopcast serving` models speculative decoding"},
      {{"node_limit"}, spans_nodes, "experts on several nodes"},
  };
}

}  // namespace

bool is_typed(const input::Object& file, std::string_view key) {
  const std::string where = file.where(key);
  // What hopcast wrote has a format_version, and is a file's contents even when Python hands it back as a dict.
  return where.starts_with("--") || (where.starts_with("inline JSON") && !file.has("format_version"));
}

KeyEffects job_key_effects(const Scenario& scenario, const traces::Job& job) {
  KeyEffects effects;
  const input::Object& file = scenario.job_file;
  const nlohmann::ordered_json given = nlohmann::ordered_json::parse(file.dump());
  for (const std::string& key : file.keys()) {
    if (!file.has(key)) continue;
    std::string why = why_job_key_is_idle(key, scenario, job);
    const bool is_off = turns_off(given.at(key));
    if (!why.empty() && asks_for_nothing(key, file, job, is_off)) continue;
    // A launch script turns a switch off by leaving its flag out, and so has not asked for anything.
    const bool is_asked_for = !is_off || is_typed(file, key);
    effects.push_back({"job." + key, file.where(key), std::move(why), is_asked_for});
  }
  return effects;
}

KeyEffects model_key_effects(const Scenario& scenario, const traces::Job& job) {
  KeyEffects effects;
  const input::Object& file = scenario.model_file;
  const KeyConditions of_any = model_file_conditions(scenario.model);
  const KeyConditions of_typed = typed_model_conditions(scenario, job);
  for (const std::string& key : file.keys()) {
    if (!file.has(key)) continue;
    std::string_view lack = first_unmet(of_any, key);
    if (lack.empty() && file.where(key).starts_with("--")) lack = first_unmet(of_typed, key);
    effects.push_back({"model." + key, file.where(key), without(lack), false});
  }
  return effects;
}

KeyEffects key_effects(const Scenario& scenario, const Prediction& prediction) {
  KeyEffects effects = job_key_effects(scenario, prediction.job);
  const ClusterUse use = {.links = kinds_of(prediction.step.links), .runs_steps = true};
  for (const KeyEffects& more :
       {model_key_effects(scenario, prediction.job), cluster_key_effects(scenario.cluster, use)})
    effects.insert(effects.end(), more.begin(), more.end());
  return effects;
}

std::vector<std::string> idle_key_warnings(const KeyEffects& effects) {
  std::set<std::string_view> settled;
  for (const KeyEffect& effect : effects) {
    if (effect.why_none.empty()) settled.insert(effect.where);
  }
  std::vector<std::string> warnings;
  for (const KeyEffect& effect : effects) {
    if (settled.insert(effect.where).second)
      warnings.push_back(fmt::format("{} has no effect {}", effect.where, effect.why_none));
  }
  return warnings;
}

}  // namespace hopcast::planner
