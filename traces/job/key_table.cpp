// The table of a job's keys. A row gives a key its member, its flag, its parsing, its writing, its schema and its help.
#include "hopcast/traces/job/key_table.hpp"

#include "hopcast/traces/job/key_visitors.hpp"

namespace hopcast::traces {
namespace {

constexpr input::Range kDegrees = {1, 4096};
constexpr input::Range kLayerCounts = {0, 4096};
constexpr input::Range kShares = {0, 1};
constexpr input::Range kNoRange;

std::span<const std::string_view> framework_names() {
  static const std::vector<std::string> kNames = framework_catalogue().keys();
  static const input::Names kViews(kNames.begin(), kNames.end());
  return kViews;
}

void job_table(auto& job, auto& key) {
  key.group("Job");
  key(job.seq_len, {"seq_len", "Tokens in a sequence (required)", {1, 1 << 24}});
  key(job.global_batch, {"global_batch", "Sequences in a step, over all the GPUs (required)", {1, 1 << 24}});
  key(job.micro_batch, {"micro_batch", "Sequences in a micro-batch (default 1)", {1, 1 << 16}});
  key(job.tp, {"tp", "Tensor-parallel degree (default 1)", kDegrees});
  key(job.pp, {"pp", "Pipeline-parallel degree; data parallelism takes the GPUs left (default 1)", kDegrees});
  key(job.cp, {"cp", "Context-parallel degree, which splits each sequence (default 1)", kDegrees});
  key(job.cp_mode,
      {"cp_mode", "How context-parallel ranks exchange data: {} (default by framework)", kNoRange, kContextModeNames});
  key(job.rank_order, {"rank_order", "Order of the ranks, with the fastest to vary first (default tp-cp-dp-pp)"});
  key(job.layer_split, {"layer_split",
                        "Layers in each pipeline chunk, such as 7,9,9,7 (default: an even split)",
                        kLayerCounts,
                        {},
                        !job.layer_split.empty()});
  key(job.virtual_stages,
      {"virtual_stages", "Chunks of the model on each stage of an interleaved pipeline (default 1)", kDegrees});
  key(job.schedule, {"schedule", "Pipeline schedule: {} (default 1f1b, or interleaved with virtual_stages)", kNoRange,
                     kScheduleNames});
  key(job.zero,
      {"zero", "Shard optimizer state (1), gradients too (2), weights too (3) (default by framework)", {0, 3}});
  key(job.sequence_parallel,
      {"sequence_parallel", "Split norms and residuals over the tensor-parallel ranks (default by framework)"});
  key(job.recompute, {"recompute", "Activation recomputation: {} (default none)", kNoRange, kRecomputeNames});
  key(job.precision,
      {"precision", "Format of the layers' matrix products: {} (default bf16)", kNoRange, kPrecisionNames});
  key(job.framework.name, {"framework", "Training framework: {} (default megatron-core)", kNoRange, framework_names()});
  key(job.framework.version,
      {.name = "framework_version",
       .help = "Release of megatron-core (0.16, 0.21) or torchtitan (0.2, 0.5); default the older",
       .is_written = !job.framework.has_first_version});
  key(job.attention,
      {"attention", "Attention kernel: {} (default by framework); on AMD, cudnn is the vendor's fused kernel", kNoRange,
       kAttentionKernelNames});
  key(job.fused_norm, {"fused_norm", "Run each norm as one kernel (default by framework)"});
  key(job.overlap_gradients,
      {"overlap_gradients", "Reduce gradients and gather weights by bucket, beside compute (default by framework)"});
  key(job.overlap_tp,
      {"overlap_tp", "Overlap sequence-parallel traffic with its matrix products (default by framework)"});
  key(job.overlap_pp, {"overlap_pp", "Send between interleaved pipeline stages beside compute (default by framework)"});
  key(job.bucket_bytes,
      {"bucket_bytes", "Size of a gradient bucket, such as 200MB (default 0, for the framework's rule)", {0, 1e13}});
  key(job.phase, {"phase", "What a step does: {} (default train); in decode, seq_len is the context already held",
                  kNoRange, kWorkloadNames});
  key(job.kv_dtype, {"kv_dtype", "Format of the KV cache in prefill or decode: {} (default bf16)", kNoRange,
                     kWholeBytePrecisionNames, job.serves()});

  key.group("Experts");
  key(job.ep, {"ep", "Expert-parallel degree (default 1)", {1, 1024}});
  key(job.expert_tp, {"expert_tp", "Tensor-parallel degree within an expert (default 1)", kDegrees});
  key(job.exchange.backend,
      {"moe_backend", "What takes tokens to their experts: {} (default by framework)", kNoRange, kBackendNames});
  key(job.overlap_ep,
      {"overlap_ep", "Run one micro-batch's expert traffic beside another's compute (default by schedule)"});
  key(job.expert_waves, {"expert_waves",
                         "In prefill or decode, groups of experts that overlap traffic and compute (default 1)",
                         {1, 64},
                         {},
                         job.serves()});
}

void routing_table(auto& routing, auto& key) {
  const Skew skew = routing.skew;
  key.group("Experts");
  key(routing.skew, {"routing", "How tokens spread over the experts: {} (default balanced)", kNoRange, kSkewNames});
  key(routing.zipf,
      {"zipf", "Exponent of the experts' popularity under zipf routing (default 1)", {0, 10}, {}, skew == Skew::zipf});
  key(routing.hot_share, {"hot_share",
                          "Share of the load that rank 0 takes under hot-rank routing, such as 0.3",
                          kShares,
                          {},
                          skew == Skew::hot_rank});
  key(routing.expert_load, {.name = "expert_load",
                            .help = "For measured routing, a JSON file whose logical_count is layers x experts",
                            .is_written = skew == Skew::measured});
  key(routing.load_layer, {"load_layer",
                           "The layer of expert_load to use (default: the one of most typical imbalance)",
                           {0, 1e9},
                           {},
                           routing.load_layer >= 0});
  key(routing.seed, {"seed", "Seed of random routing and of jitter (default 0)", {0, 1e9}, {}, routing.seed > 0});
  key(routing.redundant_experts, {"redundant_experts",
                                  "Extra copies of the busiest experts, placed to even the load (default 0)",
                                  {0, 4096},
                                  {},
                                  routing.redundant_experts > 0});
  key(routing.even_placement, {.name = "even_placement",
                               .help = "Place experts on ranks by their load, not in order (on with redundant_experts)",
                               .is_written = routing.even_placement});
  key(routing.capacity_factor, {"capacity_factor",
                                "An expert drops tokens beyond this multiple of the mean load (default 0, for none)",
                                {0, 1000},
                                {},
                                routing.capacity_factor > 0});
  key(routing.pad_to_capacity, {.name = "pad_to_capacity",
                                .help = "Pad each expert's tokens up to the limit that capacity_factor sets",
                                .is_written = routing.pad_to_capacity});
}

void exchange_table(auto& exchange, auto& key) {
  constexpr input::Range kSizes = {0, 1e12};
  constexpr input::Range kCounts = {0, 1e9};
  auto& [out, back] = exchange.flush;
  const bool aggregates = exchange.backend == Backend::aggregated;
  const bool back_differs = aggregates && back != out;
  // A size of zero is written too, where no count of tokens stands in for it.
  const auto has_size = [](const Flush& flush) { return flush.bytes > sim::Bytes() || flush.tokens == 0; };
  const bool waits = out.wait > sim::Duration();
  key.group("Experts");
  key(exchange.payload[kDispatch],
      {"dispatch_dtype", "Format of tokens sent to the experts: {} (default bf16, or fp8 for deepseek in fp8)",
       kNoRange, kPayloadNames});
  key(exchange.payload[kCombine],
      {"combine_dtype", "Format of the results that experts send back: {} (default bf16)", kNoRange, kPayloadNames});
  key(exchange.sms, {"sms",
                     "deepep back end: SMs that its kernels take (default 20, or what the links need)",
                     {2, 4096},
                     {},
                     exchange.backend == Backend::deepep && exchange.sms > 0});
  key(out.bytes, {"aggregate_bytes",
                  "aggregated back end: send a buffer at this size (default 1MiB, if no other limit)",
                  kSizes,
                  {},
                  aggregates && has_size(out)});
  key(out.tokens, {"aggregate_tokens",
                   "aggregated back end: send a buffer once it holds this many tokens",
                   kCounts,
                   {},
                   aggregates && out.tokens > 0});
  key(out.wait, {"aggregate_us",
                 "aggregated back end: send a buffer once a token has waited this many microseconds",
                 kCounts,
                 {},
                 aggregates && waits});
  key(back.bytes, {"combine_aggregate_bytes",
                   "aggregated back end: aggregate_bytes for the way back, if it differs",
                   kSizes,
                   {},
                   back_differs && has_size(back)});
  key(back.tokens, {"combine_aggregate_tokens",
                    "aggregated back end: aggregate_tokens for the way back, if it differs",
                    kCounts,
                    {},
                    back_differs && back.tokens > 0});
  key(back.wait, {"combine_aggregate_us",
                  "aggregated back end: aggregate_us for the way back, if it differs",
                  kCounts,
                  {},
                  back_differs && (waits || back.wait > sim::Duration())});
  key(exchange.path, {"path", "aggregated back end's route: {} (default auto, which is p2p where that works)", kNoRange,
                      kCopyPathNames, aggregates});
  key(exchange.concurrency, {"concurrency",
                             "aggregated back end: copies that a GPU has under way at once (default 4)",
                             {1, 256},
                             {},
                             aggregates});
  key(exchange.phase_lock, {.name = "phase_lock",
                            .help = "aggregated back end: send no results back until all tokens have been sent out",
                            .is_written = aggregates && exchange.phase_lock});
  key(exchange.adaptive, {.name = "adaptive",
                          .help = "aggregated back end: give a busier destination a larger buffer",
                          .is_written = aggregates && exchange.adaptive});
  key(exchange.route_cache, {"route_cache",
                             "aggregated back end: share of copies whose route is already cached (default 0)",
                             kShares,
                             {},
                             aggregates && exchange.route_cache > 0});
}

constexpr std::array<std::string_view, 3> kShardPlacementNames = {"even", "bandwidth", "chunks"};
constexpr std::array<std::string_view, 2> kOptimizerNames = {"adamw", "muon"};
constexpr std::array<std::string_view, 4> kSyncAlgorithmNames = {"auto", "ring", "tree", "hierarchical"};
constexpr std::array<std::string_view, 3> kGroupingNames = {"layer", "tensor", "tile"};

void software_table(auto& software, auto& key) {
  key.group("Software");
  key(software.compile, {"compile", "Fuse each layer's small kernels with torch.compile"});
  key(software.fused_elementwise,
      {"fused_elementwise", "Fuse small kernels by hand, as Liger does (default by framework)"});
  key(software.dropout, {"dropout", "Draw dropout masks, and keep them for the backward pass (default by framework)"});
  key(software.cuda_graphs,
      {"cuda_graphs", "CUDA graphs: {} (default none); partial has one for each layer, full one for the step", kNoRange,
       kCudaGraphNames});
  key(software.loss, {"loss", "Kernel of the cross entropy: {} (default by framework)", kNoRange, kLossKernelNames});
  key(software.fp8_recipe,
      {"fp8_recipe", "How fp8 tensors are scaled: {} (default by framework)", kNoRange, kFp8RecipeNames});
  key(software.fp8_attention, {"fp8_attention", "Run attention's core in fp8 too, when precision is fp8 or fp4"});
  key(software.fp8_all_gather, {"fp8_all_gather", "Gather sharded weights in fp8, when precision is fp8 or fp4"});
  key(software.master_weights, {"master_weights", "The optimizer keeps an fp32 copy of the weights (default true)"});
  key(software.moment_dtype,
      {"moment_dtype", "Format of the optimizer's moments: {} (default by framework)", kNoRange, kMomentTypeNames});
  key(software.reduce_dtype,
      {"reduce_dtype", "Format in which ranks sum gradients: {} (default by framework)", kNoRange, kGradientTypeNames});
  key(software.recompute_share,
      {"recompute_share", "Share of the layers that are run again when recompute is full (default 1)", kShares});
  key(software.recompute_modules,
      {"recompute_modules", "What selective recomputation runs again: {} (default by model)", kNoRange,
       kRecomputedModuleNames});
  key(software.offload_activations,
      {"offload_activations", "Share of the saved activations that waits in host memory (default 0)", kShares});
  key(software.reshard_after_forward,
      {"reshard_after_forward", "ZeRO-3 frees gathered weights until the backward pass (default true)"});
  key(software.overlap_parameter_gather,
      {"overlap_parameter_gather", "ZeRO-1 gathers new weights beside the next forward pass (default by framework)"});
}

// These are written only where they differ from their defaults.
void option_table(auto& options, auto& key) {
  constexpr input::Range kGroups = {0, 1 << 20};
  constexpr input::Range kChunks = {0, 1e13};
  auto& [sharding, optimizer, sync, tuning, samples, balancing, software] = options;
  auto& [moments, gradients, parameters] = sharding.planes;
  software_table(software, key);

  key.group("Sharding");
  key(sharding.group,
      {"shard_group", "Data-parallel replicas that ZeRO shards over, for hybrid sharding (default: all)", kGroups});
  key(moments.shards, {"optimizer_shards",
                       "Shards of optimizer state, a divisor of the replicas (default: as `zero` has it)", kGroups});
  key(gradients.shards,
      {"gradient_shards", "Shards of the gradients, a divisor of optimizer_shards (default: as `zero` has it)",
       kGroups});
  key(parameters.shards,
      {"parameter_shards", "Shards of the parameters, a divisor of gradient_shards (default: as `zero` has it)",
       kGroups});
  key(moments.chunk, {"optimizer_chunk_bytes",
                      "Most optimizer state that one transfer moves, from 1MiB (default 0, for no limit)", kChunks});
  key(gradients.chunk, {"gradient_chunk_bytes",
                        "Most gradient bytes that one transfer moves, from 1MiB (default 0, for no limit)", kChunks});
  key(parameters.chunk, {"parameter_chunk_bytes",
                         "Most parameter bytes that one transfer moves, from 1MiB (default 0, for no limit)", kChunks});
  key(moments.offload, {"offload_optimizer", "Keep the optimizer's state in host memory, and update on the CPU"});
  key(gradients.offload, {"offload_gradients", "Keep the gradients in host memory"});
  key(parameters.offload, {"offload_parameters", "Keep the parameters in host memory"});
  key(sharding.placement,
      {"shard_placement", "How state is cut into shards: {} (default even)", kNoRange, kShardPlacementNames});
  key(sharding.prefetch,
      {"prefetch", "Layers whose sharded or offloaded parameters are fetched ahead (default 1)", kLayerCounts});
  key(sharding.active_experts_only,
      {"active_experts_only", "Move only the gradients of experts that had tokens in the step"});
  key(sharding.cold_experts,
      {"cold_experts", "Share of the experts kept on the host and fetched on demand (default 0)", kShares});
  key(optimizer, {"optimizer", "The optimizer: {} (default adamw)", kNoRange, kOptimizerNames});

  key.group("Gradient sync");
  key(sync.algorithm, {"gradient_algorithm", "Algorithm that sums gradients: {} (default auto, which is NCCL's choice)",
                       kNoRange, kSyncAlgorithmNames});
  key(sync.compression, {"gradient_compression", "How gradients are compressed for sending: {} (default none)",
                         kNoRange, kCompressionNames});
  key(sync.density, {"gradient_density",
                     "Share of the gradients that top-k or threshold compression keeps (default 0.01)",
                     {1e-6, 1}});
  key(sync.grouping, {"gradient_grouping", "The unit that a gradient bucket never splits: {} (default tensor)",
                      kNoRange, kGroupingNames});
  key(sync.by_deadline,
      {"deadline_sync", "Send gradient buckets in the order that the next step needs them, with no barrier"});

  key.group("Fine-tuning and input");
  key(tuning.lora_rank, {"lora_rank", "Train only LoRA adapters of this rank (default 0, for no LoRA)", {0, 4096}});
  key(tuning.lora_targets,
      {"lora_targets", "Matrices that get LoRA adapters: {} (default all)", kNoRange, kLoraTargetNames});
  key(tuning.frozen_layers,
      {"frozen_layers", "Train neither the embedding nor this many of the first layers (default 0)", kLayerCounts});
  key(tuning.base_weights,
      {"base_weights", "Format of the weights that are not trained: {} (default bf16)", kNoRange, kBaseWeightNames});
  key(samples.storage,
      {"storage", "Where training samples are read from: {} (default memory)", kNoRange, kStorageNames});
  key(samples.sample, {"sample_bytes", "Size of one sequence in storage (default: 4 bytes a token)", {0, 1e12}});
  key(samples.cache_hit_rate,
      {"cache_hit_rate", "Share of the samples that are found in memory, and not read from storage (default 0)",
       kShares});
  key(samples.prefetch,
      {"input_prefetch", "Micro-batches that are read from storage ahead of their use (default 2)", {0, 4096}});

  key.group("Stragglers");
  key(balancing.jitter,
      {"jitter", "Standard deviation of a GPU's speed from step to step, such as 0.03 (default 0)", {0, 0.5}});
  key(balancing.jitter_steps, {"jitter_steps", "Steps that are sampled under jitter (default 100)", {2, 10'000}});
  key(balancing.rebalance_interval,
      {"rebalance_interval", "Steps between checks that move work off slow GPUs (default 0, for never)", {0, 1e9}});
  key(balancing.rebalance_threshold,
      {"rebalance_threshold", "Share by which the slowest GPU must lag before work is moved (default 0.05)", {0, 100}});
  key(balancing.work_stealing, {"work_stealing", "A replica that has finished takes micro-batches from slower ones"});
}

template <class Owner>
void visit_rows(Owner& owner, auto&& key) {
  using Plain = std::remove_const_t<Owner>;
  if constexpr (std::is_same_v<Plain, Job>) job_table(owner, key);
  if constexpr (std::is_same_v<Plain, RoutingSpec>) routing_table(owner, key);
  if constexpr (std::is_same_v<Plain, ExchangeSpec>) exchange_table(owner, key);
  if constexpr (std::is_same_v<Plain, JobOptions>) option_table(owner, key);
}

template <class Owner>
const std::vector<Key>& keys_of() {
  static const std::unique_ptr<KeyDescriber> kDescribed = [] {
    auto describer = std::make_unique<KeyDescriber>();
    const Owner owner = {};
    visit_rows(owner, *describer);
    return describer;
  }();
  return kDescribed->keys();
}

nlohmann::ordered_json every_option(const JobOptions& options) {
  nlohmann::ordered_json json;
  visit_rows(options, KeyWriter(json));
  return json;
}

}  // namespace

std::vector<Key> routing_keys() { return keys_of<RoutingSpec>(); }

std::vector<Key> exchange_keys() { return keys_of<ExchangeSpec>(); }

std::vector<Key> option_keys() { return keys_of<JobOptions>(); }

std::vector<Key> job_keys() {
  std::vector<Key> keys = keys_of<Job>();
  for (const std::vector<Key>& more : {routing_keys(), exchange_keys(), option_keys()})
    keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

void read_each_key(const input::Object& file, Job& job) { visit_rows(job, KeyReader(file)); }

void read_each_key(const input::Object& file, RoutingSpec& routing) { visit_rows(routing, KeyReader(file)); }

void read_each_key(const input::Object& file, ExchangeSpec& exchange) { visit_rows(exchange, KeyReader(file)); }

void read_each_key(const input::Object& file, JobOptions& options) { visit_rows(options, KeyReader(file)); }

void write_keys(nlohmann::ordered_json& json, const RoutingSpec& routing) { visit_rows(routing, KeyWriter(json)); }

void write_keys(nlohmann::ordered_json& json, const ExchangeSpec& exchange) { visit_rows(exchange, KeyWriter(json)); }

void write_keys(nlohmann::ordered_json& json, const JobOptions& options) {
  const nlohmann::ordered_json defaults = every_option({});
  const nlohmann::ordered_json given = every_option(options);
  for (const auto& [key, value] : given.items()) {
    if (value != defaults[key]) json[key] = value;
  }
}

nlohmann::ordered_json to_json(const Job& job) {
  nlohmann::ordered_json json = {{"format_version", input::kFormatVersion}};
  visit_rows(job, KeyWriter(json));
  write_keys(json, job.exchange);
  write_keys(json, *job.routing);
  write_keys(json, job.options);
  return json;
}

}  // namespace hopcast::traces
