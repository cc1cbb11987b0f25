#include "hopcast/traces/job/job_options.hpp"

#include <cmath>

#include <nlohmann/json.hpp>

namespace hopcast::traces {
namespace {

using Words = input::Names;

// Calls `field(key, member, valid)` for each option, so that reading and writing cannot differ.
template <class Options, class Field>
void for_each_option(Options& options, const Field& field) {
  constexpr input::Range kGroups = {0, 1 << 20};
  constexpr input::Range kShares = {0, 1};
  auto& [sharding, optimizer, sync, tuning, input, balancing] = options;
  constexpr std::array kOffloads = {"offload_optimizer", "offload_gradients", "offload_parameters"};
  for (std::size_t state = 0; state < kModelStateNames.size(); ++state) {
    const std::string name(kModelStateNames[state]);
    field(name + "_shards", sharding.planes[state].shards, kGroups);
    field(name + "_chunk_bytes", sharding.planes[state].chunk, input::Range{0, 1e13});
    field(kOffloads.at(state), sharding.planes[state].offload, kShares);
  }
  field("shard_group", sharding.group, kGroups);
  field("prefetch", sharding.prefetch, input::Range{0, 4096});
  field("shard_placement", sharding.placement, Words{"even", "bandwidth", "chunks"});
  field("active_experts_only", sharding.active_experts_only, kShares);
  field("cold_experts", sharding.cold_experts, kShares);
  field("optimizer", optimizer, Words{"adamw", "muon"});
  field("gradient_algorithm", sync.algorithm, Words{"auto", "ring", "tree", "hierarchical"});
  field("gradient_compression", sync.compression, Words{kCompressionNames.begin(), kCompressionNames.end()});
  field("gradient_density", sync.density, input::Range{1e-6, 1});
  field("deadline_sync", sync.by_deadline, kShares);
  field("gradient_grouping", sync.grouping, Words{"layer", "tensor", "tile"});
  field("lora_rank", tuning.lora_rank, input::Range{0, 4096});
  field("frozen_layers", tuning.frozen_layers, input::Range{0, 4096});
  field("base_weights", tuning.base_weights, Words{kWeightFormatNames.begin(), kWeightFormatNames.end()});
  field("storage", input.storage, Words{kStorageNames.begin(), kStorageNames.end()});
  field("cache_hit_rate", input.cache_hit_rate, kShares);
  field("input_prefetch", input.prefetch, input::Range{0, 4096});
  field("sample_bytes", input.sample, input::Range{0, 1e12});
  field("jitter", balancing.jitter, input::Range{0, 0.5});
  field("jitter_steps", balancing.jitter_steps, input::Range{2, 10'000});
  field("rebalance_interval", balancing.rebalance_interval, input::Range{0, 1e9});
  field("rebalance_threshold", balancing.rebalance_threshold, input::Range{0, 100});
  field("work_stealing", balancing.work_stealing, kShares);
}

nlohmann::ordered_json every_option(const JobOptions& options) {
  nlohmann::ordered_json json;
  for_each_option(options, [&]<class T>(const std::string& key, const T& value, [[maybe_unused]] const auto& valid) {
    if constexpr (std::is_enum_v<T>) {
      json[key] = valid[static_cast<int>(value)];
    } else if constexpr (std::is_same_v<T, sim::Bytes>) {
      json[key] = std::llround(value.count());
    } else {
      json[key] = value;
    }
  });
  return json;
}

}  // namespace

std::vector<Key> option_keys() {
  constexpr std::string_view kSharding = "Sharding";
  constexpr std::string_view kSync = "Gradient sync";
  constexpr std::string_view kTuning = "Fine-tuning and input";
  constexpr std::string_view kUneven = "Stragglers";
  return {
      {"shard_group", "N", "Replicas that `zero` shards over, for hybrid sharding (all)", kSharding},
      {"optimizer_shards", "N", "Or a group for each state; each divides the one before", kSharding},
      {"gradient_shards", "N", "The same for gradients", kSharding},
      {"parameter_shards", "N", "The same for parameters", kSharding},
      {"optimizer_chunk_bytes", "SIZE", "Most of that state that moves at once", kSharding},
      {"gradient_chunk_bytes", "SIZE", "The same for gradients", kSharding},
      {"parameter_chunk_bytes", "SIZE", "The same for parameters", kSharding},
      {"offload_optimizer", "BOOL", "Keep that state in host memory", kSharding},
      {"offload_gradients", "BOOL", "The same for gradients", kSharding},
      {"offload_parameters", "BOOL", "The same for parameters", kSharding},
      {"shard_placement", "NAME", "even, bandwidth or chunks", kSharding},
      {"prefetch", "N", "Layers whose parameters are fetched ahead (1)", kSharding},
      {"active_experts_only", "BOOL", "Move only the gradients of experts that had tokens", kSharding},
      {"cold_experts", "X", "Share of the experts kept on the host and fetched on demand", kSharding},
      {"optimizer", "NAME", "adamw or muon", kSharding},
      {"gradient_algorithm", "NAME", "auto (NCCL's choice), ring, tree or hierarchical", kSync},
      {"gradient_compression", "NAME", "none, 16-bit, 8-bit, top-k or threshold", kSync},
      {"gradient_density", "X", "Share that the last two keep (0.01)", kSync},
      {"gradient_grouping", "NAME", "Buckets hold whole ones of: layer, tensor (the default) or tile", kSync},
      {"deadline_sync", "BOOL", "Send buckets by when the next step needs them", kSync},
      {"lora_rank", "N", "Train only adapters of this rank", kTuning},
      {"frozen_layers", "N", "Train neither the embedding nor the first N layers", kTuning},
      {"base_weights", "NAME", "bf16, fp8 or fp4, for weights that are not trained", kTuning},
      {"storage", "NAME", "Where samples are: memory, nvme, network or object", kTuning},
      {"sample_bytes", "SIZE", "Of one sequence (4 a token)", kTuning},
      {"cache_hit_rate", "X", "Share of the samples found in memory (0)", kTuning},
      {"input_prefetch", "N", "Micro-batches read ahead (2)", kTuning},
      {"jitter", "X", "Deviation of each GPU's speed from step to step, such as 0.03", kUneven},
      {"jitter_steps", "N", "Steps to sample (100)", kUneven},
      {"rebalance_interval", "N", "Steps between checks for slow GPUs (never)", kUneven},
      {"rebalance_threshold", "X", "Lag of the slowest past which work is moved (0.05)", kUneven},
      {"work_stealing", "BOOL", "A replica that is done takes micro-batches from others", kUneven},
  };
}

JobOptions read_options(const input::Object& file) {
  JobOptions options;
  for_each_option(options, [&]<class T>(const std::string& key, T& value, [[maybe_unused]] const auto& valid) {
    if (!file.has(key)) return;
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(file.index_in(key, valid));
    } else if constexpr (std::is_same_v<T, sim::Bytes>) {
      value = file.size(key, valid);
    } else if constexpr (std::is_same_v<T, bool>) {
      value = file.flag(key);
    } else if constexpr (std::is_same_v<T, int>) {
      value = file.count(key, valid);
    } else {
      value = file.number(key, valid);
    }
  });
  for (std::size_t state = 0; state < kModelStateNames.size(); ++state) {
    const sim::Bytes chunk = options.sharding.planes[state].chunk;
    if (chunk > sim::Bytes() && chunk < sim::mebibytes(1))
      file.fail(std::string(kModelStateNames[state]) + "_chunk_bytes", "the least is 1MiB, or 0 for no limit");
  }
  const FineTuning& tuning = options.tuning;
  if (tuning.base_weights != WeightFormat::bf16 && tuning.lora_rank == 0 && tuning.frozen_layers == 0) {
    file.fail("base_weights", "only weights that are not trained can be quantised; give lora_rank or frozen_layers");
  }
  return options;
}

void write_keys(nlohmann::ordered_json& json, const JobOptions& options) {
  const nlohmann::ordered_json defaults = every_option({});
  const nlohmann::ordered_json given = every_option(options);
  for (const auto& [key, value] : given.items()) {
    if (value != defaults[key]) json[key] = value;
  }
}

}  // namespace hopcast::traces
