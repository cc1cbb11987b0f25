#include "hopcast/planner/idle_keys.hpp"

#include <algorithm>

#include "hopcast/planner/key_conditions.hpp"

namespace hopcast::planner {
namespace {

using traces::Backend;
using traces::Job;
using traces::kGradientState;
using traces::kOptimizerState;
using traces::kParameterState;

input::Names names_of(const std::vector<traces::Key>& keys) {
  input::Names names;
  for (const traces::Key& key : keys) names.push_back(key.name);
  return names;
}

KeyConditions layout_conditions(const Job& job, int gpus) {
  const int degrees_over_one = (job.tp > 1) + (job.cp > 1) + (job.pp > 1) + (job.dp(gpus) > 1);
  const bool may_wait_to_send = !job.serves() && job.pp > 1 && !traits_of(job.schedule).sends_beside_compute;
  return {
      {{"sequence_parallel"}, job.tp > 1, "tp over 1"},
      {{"overlap_tp"}, job.splits_sequence(), "tp over 1 and sequence_parallel"},
      {{"cp_mode"}, job.cp > 1, "cp over 1"},
      {{"rank_order"}, degrees_over_one > 1, "two of tp, cp, dp and pp over 1"},
      {{"layer_split"}, job.slots() > 1, "pp over 1"},
      {{"overlap_pp"}, may_wait_to_send && (job.virtual_stages > 1 || job.pairs_passes()), "an interleaved pipeline"},
      {{"schedule"}, !traits_of(job.schedule).interleaves || job.virtual_stages > 1, "virtual_stages over 1"},
      {{"attention"},
       job.phase != traces::Workload::decode || job.attention == traces::AttentionKernel::unfused,
       "whole prompts; a decode only reads the KV cache"},
  };
}

// The parameters whose sharding says whether a key has an effect. The experts decide where they alone have replicas.
traces::Family deciding_family(const traces::Model& model, const Job& job, int gpus) {
  return job.replicas(gpus) == 1 && model.experts.count > 0 ? traces::kRouted : traces::kCommon;
}

// What becomes of the optimizer's state, the gradients and the parameters.
KeyConditions state_conditions(const traces::Model& model, const Job& job, int gpus) {
  const traces::Sharding& sharding = job.options.sharding;
  const traces::GradientSync& sync = job.options.sync;
  const traces::Family family = deciding_family(model, job, gpus);
  const int replicas = job.replicas(gpus, family);
  const auto shards = [&](traces::ModelState state) { return job.shards(state, gpus, family); };
  const auto offloads = [&](traces::ModelState state) { return sharding.planes[state].offload; };
  const bool has_replicas = replicas > 1;
  const bool follows_zero = std::ranges::count(sharding.planes, 0, &traces::StateSharding::shards) > 0;
  const bool has_offload = std::ranges::any_of(sharding.planes, &traces::StateSharding::offload);
  const bool fetches = shards(kParameterState) > 1 || offloads(kParameterState);
  const bool reduces_by_bucket = shards(kGradientState) < replicas;
  const bool gathers_by_bucket = shards(kOptimizerState) > 1 && !fetches;
  const bool moves_optimizer = shards(kOptimizerState) > shards(kParameterState) || offloads(kOptimizerState) ||
                               (job.options.optimizer == traces::Optimizer::muon && shards(kOptimizerState) > 1);
  const bool is_coded =
      sync.compression == traces::Compression::bits8 || sync.compression == traces::Compression::top_k;
  return {
      {{"overlap_gradients"}, !job.serves(), "phase train"},
      {{"zero", "shard_group", "optimizer_shards", "gradient_shards", "parameter_shards", "gradient_algorithm",
        "bucket_bytes", "gradient_grouping", "deadline_sync"},
       has_replicas,
       "more than one replica"},
      // Sparsification keeps its residual even so.
      {{"gradient_compression"}, has_replicas || sync.is_sparse(), "more than one replica"},
      {{"zero", "shard_group"}, follows_zero, "a kind of state that is not given its own shards"},
      {{"shard_group"}, job.zero > 0, "zero over 0"},
      {{"overlap_gradients", "optimizer_chunk_bytes", "gradient_chunk_bytes", "parameter_chunk_bytes", "prefetch",
        "shard_placement"},
       has_replicas || has_offload,
       "more than one replica, or offloading"},
      {{"shard_placement"}, sharding.placement != traces::ShardPlacement::bandwidth || has_offload, "offloading"},
      {{"prefetch", "parameter_chunk_bytes"}, fetches, "zero 3, parameter_shards or offload_parameters"},
      {{"optimizer_chunk_bytes"}, moves_optimizer, "zero 1 or 2, or offload_optimizer"},
      {{"bucket_bytes", "gradient_grouping"}, job.overlap_gradients, "overlap_gradients"},
      {{"bucket_bytes", "gradient_grouping"},
       reduces_by_bucket || gathers_by_bucket,
       "buckets; gradients that are sharded over every replica are sent layer by layer"},
      {{"deadline_sync"}, reduces_by_bucket, "gradients that wait for the end of the step, as under zero 0 or 1"},
      {{"gradient_density"}, sync.is_sparse() && has_replicas, "top-k or threshold compression among replicas"},
      {{"gradient_compression"},
       sync.compression != traces::Compression::bits16 || job.gradient_bytes() > 2,
       "32-bit gradients; these have 16 already"},
      {{"gradient_algorithm"},
       !is_coded || shards(kOptimizerState) < replicas,
       "gradients that can be summed on the way; compressed ones go by all-to-all"},
  };
}

KeyConditions software_conditions(const traces::Model& model, const Job& job, int gpus) {
  using traces::RecomputedModule;
  const traces::Software& software = job.options.software;
  const bool is_narrow = traces::is_narrow(job.precision);
  const traces::Family family = deciding_family(model, job, gpus);
  const bool gathers = job.shards(job.uses_fsdp() ? kOptimizerState : kParameterState, gpus, family) > 1 ||
                       job.options.sharding.planes[kParameterState].offload;
  const bool refreshes = !job.has_native_state() && !gathers && job.shards(kOptimizerState, gpus, family) > 1;
  const auto names = [&](RecomputedModule module) { return software.recompute_modules.has(module); };
  const bool has_named_module =
      names(RecomputedModule::norm) || names(RecomputedModule::attention_core) ||
      (model.ffn_hidden > 0 && (names(RecomputedModule::mlp) || names(RecomputedModule::mlp_act))) ||
      (model.experts.count > 0 && (names(RecomputedModule::moe) || names(RecomputedModule::moe_act))) ||
      (model.latents.kv_rank > 0 && names(RecomputedModule::mla_up_proj));
  return {
      {{"fp8_recipe"}, job.precision == traces::Precision::fp8, "precision fp8"},
      {{"fp8_attention", "fp8_all_gather"}, is_narrow, "precision fp8 or fp4"},
      {{"fp8_attention"}, job.attention != traces::AttentionKernel::unfused, "a fused attention kernel"},
      {{"fp8_all_gather"}, gathers || job.framework.native_layers, "sharded parameters"},
      {{"reshard_after_forward"}, gathers && (job.zero == 3 || !job.has_native_state()), "zero 3 and replicas"},
      {{"overlap_parameter_gather"}, refreshes && job.overlap_gradients, "zero 1 or 2, and overlap_gradients"},
      {{"recompute_share"}, job.recompute == traces::Recompute::full, "recompute full"},
      {{"recompute_modules"}, job.recompute == traces::Recompute::selective, "recompute selective"},
      {{"recompute_modules"}, has_named_module, "a module that the model has"},
  };
}

KeyConditions input_and_straggler_conditions(const Job& job) {
  const traces::Balancing& balancing = job.options.balancing;
  const bool reads = job.options.input.storage != traces::Storage::memory;
  return {
      {{"cache_hit_rate", "input_prefetch"}, reads, "a storage other than memory"},
      {{"sample_bytes"}, reads || balancing.work_stealing, "a storage other than memory"},
      {{"jitter_steps"}, balancing.jitter > 0, "jitter"},
      {{"rebalance_threshold"}, balancing.rebalance_interval > 0, "rebalance_interval"},
  };
}

KeyConditions expert_conditions(const traces::Model& model, const Job& job, int gpus) {
  const bool has_experts = model.experts.count > 0;
  const bool is_skewed = job.routing->skew != traces::Skew::balanced;
  const bool is_shuffled = job.routing->skew == traces::Skew::zipf || job.routing->skew == traces::Skew::learned;
  const bool draws_tokens =
      job.ep > 1 && job.exchange.backend != Backend::all_to_all && !is_broadcast(job.exchange.backend);
  const bool moves_gradients =
      job.replicas(gpus, traces::kRouted) > 1 || job.options.sharding.planes[kGradientState].offload;
  input::Names of_routing = names_of(traces::routing_keys());
  std::erase(of_routing, "seed");
  return {
      {{"seed"},
       job.options.balancing.jitter > 0 || (job.ep > 1 && is_shuffled),
       "something random: jitter, or zipf or learned routing with ep over 1"},
      {of_routing, has_experts, "a model with experts"},
      {{"active_experts_only", "cold_experts"}, has_experts, "a model with experts"},
      {{"active_experts_only"}, moves_gradients, "more than one replica of the experts"},
      // The low-latency kernels leave the counts on the GPU, which spares the host a wait even on one rank.
      {{"moe_backend"},
       job.ep > 1 || (has_experts && job.exchange.backend == Backend::deepep_low_latency),
       "ep over 1"},
      {{"overlap_ep", "expert_waves", "even_placement"}, job.ep > 1, "ep over 1"},
      {names_of(traces::exchange_keys()), job.ep > 1, "ep over 1"},
      {{"even_placement"}, is_skewed || draws_tokens, "skewed routing"},
      {{"sms"}, job.exchange.backend == Backend::deepep, "the deepep back end"},
      {{"sms"}, job.expert_waves == 1, "kernels of DeepEP's own; its waves run within the experts' kernel"},
      {{"aggregate_bytes", "aggregate_tokens", "aggregate_us", "combine_aggregate_bytes", "combine_aggregate_tokens",
        "combine_aggregate_us", "path", "concurrency", "phase_lock", "adaptive", "route_cache"},
       job.exchange.backend == Backend::aggregated,
       "the aggregated back end"},
      {{"phase_lock"},
       job.expert_waves > 1 || (job.pairs_passes() && job.phase != traces::Workload::decode),
       "a dispatch that could run beside a combine, as with expert_waves, or overlap_ep outside decode"},
      {{"combine_aggregate_us"}, job.expert_tp == 1, "expert_tp 1; a reduce-scatter makes all tokens ready at once"},
  };
}

}  // namespace

std::string_view what_key_lacks(std::string_view key, const traces::Model& model, const Job& job, int gpus) {
  for (const KeyConditions& conditions :
       {layout_conditions(job, gpus), state_conditions(model, job, gpus), software_conditions(model, job, gpus),
        input_and_straggler_conditions(job), expert_conditions(model, job, gpus)}) {
    if (const std::string_view lack = first_unmet(conditions, key); !lack.empty()) return lack;
  }
  return "";
}

}  // namespace hopcast::planner
