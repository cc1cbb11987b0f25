#include "hopcast/planner/idle_keys.hpp"

#include <algorithm>

namespace hopcast::planner {

std::string_view what_key_lacks(std::string_view key, const traces::Model& model, const traces::Job& job, int gpus) {
  using traces::Backend;
  using traces::Schedule;
  const auto is = [&](const input::Names& names) { return std::ranges::count(names, key) > 0; };
  const auto is_among = [&](const std::vector<traces::Key>& keys) {
    return std::ranges::count(keys, key, &traces::Key::name) > 0;
  };
  if (key == "sequence_parallel" && job.tp == 1) return "tp over 1";
  if (key == "overlap_tp" && !job.splits_sequence()) return "tp over 1 and sequence_parallel";
  if (key == "cp_mode" && job.cp == 1) return "cp over 1";
  if (key == "overlap_pp" &&
      (job.pp == 1 || job.schedule >= Schedule::zb1p || (job.virtual_stages == 1 && !job.pairs_passes())))
    return "an interleaved pipeline";
  if (key == "schedule" && job.schedule == Schedule::interleaved && job.virtual_stages == 1)
    return "virtual_stages over 1";
  if (is({"zero", "shard_group", "gradient_algorithm", "gradient_compression"}) && job.replicas(gpus) == 1)
    return "more than one replica";
  if (is({"bucket_bytes", "gradient_grouping"}) && !job.overlap_gradients) return "overlap_gradients";
  if (key == "gradient_density" && !job.options.sync.is_sparse()) return "top-k or threshold compression";
  if (key == "jitter_steps" && job.options.balancing.jitter == 0) return "jitter";
  if (key == "rebalance_threshold" && job.options.balancing.rebalance_interval == 0) return "rebalance_interval";
  if (key == "cache_hit_rate" && job.options.input.storage == traces::Storage::memory) return "another storage";
  if (model.experts.count == 0 && key != "seed" &&
      (is({"active_experts_only", "cold_experts"}) || is_among(traces::routing_keys())))
    return "a model with experts";
  if (!is({"moe_backend", "overlap_ep", "expert_waves"}) && !is_among(traces::exchange_keys())) return "";
  if (job.ep == 1) return "ep over 1";
  if (key == "sms") return job.exchange.backend == Backend::deepep ? "" : "the deepep back end";
  const bool is_general = is({"moe_backend", "overlap_ep", "expert_waves"}) || key.ends_with("_dtype");
  return is_general || job.exchange.backend == Backend::aggregated ? "" : "the aggregated back end";
}

}  // namespace hopcast::planner
