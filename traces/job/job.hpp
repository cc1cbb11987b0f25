// How a model is trained: the batch, the parallel strategy and the software. docs/keys.md describes the keys.
#pragma once

#include <memory>
#include <numeric>

#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/job/job_options.hpp"
#include "hopcast/traces/job/schedule_traits.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::traces {

enum class Recompute { none, selective, full, per_op };
inline constexpr std::array<std::string_view, 4> kRecomputeNames = {"none", "selective", "full", "per-op"};
constexpr std::string_view name_of(Recompute value) { return kRecomputeNames[static_cast<int>(value)]; }

enum class ContextMode { ring, all_to_all, all_gather };
inline constexpr std::array<std::string_view, 3> kContextModeNames = {"ring", "all-to-all", "all-gather"};
constexpr std::string_view name_of(ContextMode value) { return kContextModeNames[static_cast<int>(value)]; }

enum class Workload { train, prefill, decode };
inline constexpr std::array<std::string_view, 3> kWorkloadNames = {"train", "prefill", "decode"};
constexpr std::string_view name_of(Workload value) { return kWorkloadNames[static_cast<int>(value)]; }

// A rank's coordinates.
enum Dimension { kTensor, kContext, kData, kPipeline };
inline constexpr std::array<std::string_view, 4> kDimensionNames = {"tp", "cp", "dp", "pp"};
using RankOrder = std::array<Dimension, kDimensionNames.size()>;  // the first varies fastest

// The values of each searched key that a framework can run, as a bit for each.
struct SupportedOptions {
  unsigned schedules = ~0U;
  unsigned zeros = ~0U;
  unsigned cp_modes = ~0U;
  unsigned backends = ~0U;
  unsigned overlap_ep = ~0U;
  // A search turns these on only for a framework that is known to have them.
  bool compile = false;
  bool cuda_graphs = false;
  bool per_op = false;

  auto operator<=>(const SupportedOptions&) const = default;
};

// Where a framework leaves its weights and gradients to PyTorch's `fully_shard`, which is FSDP2. One that does so only
// in pipelines uses the first FSDP elsewhere.
enum class FullyShard { never, in_pipelines, always };

// A job of inference has the constants of a serving engine in place of a framework's. `--phase` uses this engine.
inline constexpr std::string_view kUsualEngine = "vllm";

// What a framework does, unless a job's switches say otherwise.
struct Framework {
  std::string name;
  std::string constants;               // the framework whose efficiencies and host costs it has
  double gradient_bytes = 4;           // per parameter, as accumulated and reduced
  double optimizer_bytes = 12;         // per parameter: master weight, moments and any fp32 gradient
  double logit_bytes = 2;              // per logit, in all the copies that a plain loss holds at once
  bool fused_accumulation = false;     // the weight-gradient GEMM adds into the gradient buffer itself
  bool fused_elementwise = false;      // activations and rotary embeddings are one kernel each
  bool async_tensor_backward = false;  // tensor-parallel traffic of the backward pass runs beside its GEMMs
  bool dropout = false;
  bool balances_layers = false;     // a last stage that the loss would overload is given fewer layers
  bool narrow_activations = false;  // in fp8: 8 bits for dispatch and MLPs' activations, 12 for attention's
  bool scatter_gather = false;      // each tensor rank sends a slice between stages, and the receivers gather it
  SupportedOptions runs;
  FullyShard fully_shard = FullyShard::never;
  // Its layers are PyTorch's own modules, split by DTensor. Each matrix is a tensor of its own, the vocabulary is not
  // padded, a gathered sequence is kept whole, and recomputation stops at the last tensor that is kept.
  bool native_layers = false;
  LossKernel loss = LossKernel::plain;
  Fp8Recipe fp8_recipe = Fp8Recipe::delayed;
  bool overlaps_parameter_gather = true;
  double bucket_parameters = 0;           // zero for Megatron's rule
  bool buckets_first_chunk_only = false;  // every other chunk of a pipeline is one bucket
  bool all_reduces_shards = false;        // under ZeRO-1 and -2 each rank gets the whole sum, and keeps its shard
  bool splits_by_kv_heads = false;        // tensor-parallel ranks beyond the key-value heads get no attention
  bool pairs_without_counts = false;      // in paired passes the host does not wait for the experts' counts of tokens
  // The release whose rules and settings apply, such as "0.16". It is empty for a framework that has no public one.
  std::string version;
  bool has_first_version = true;  // which a job has unless it names another
  bool is_engine = false;         // it is a serving engine, with the kernels of one

  auto operator<=>(const Framework&) const = default;
};

// Routed experts have fewer replicas than the other weights, and so data-parallel groups of their own.
enum Family { kCommon, kRouted };
template <class T>
using ByFamily = std::array<T, 2>;

struct Job {
  int seq_len = 0;
  int global_batch = 0;
  int micro_batch = 1;
  int tp = 1;
  int pp = 1;
  int cp = 1;
  int ep = 1;
  int expert_tp = 1;
  int virtual_stages = 1;
  Schedule schedule = Schedule::one_f_one_b;
  ContextMode cp_mode = ContextMode::ring;
  RankOrder rank_order = {kTensor, kContext, kData, kPipeline};
  std::vector<int> layer_split;  // by slot; empty for an even one
  int zero = 0;
  bool sequence_parallel = false;
  Recompute recompute = Recompute::none;
  Precision precision = Precision::bf16;
  Framework framework;
  AttentionKernel attention = AttentionKernel::cudnn;
  bool fused_norm = true;
  bool overlap_gradients = false;
  bool overlap_tp = false;
  bool overlap_pp = false;
  bool overlap_ep = false;
  sim::Bytes bucket_bytes;  // zero for Megatron's rule
  ExchangeSpec exchange;
  std::shared_ptr<const RoutingSpec> routing = std::make_shared<RoutingSpec>();
  JobOptions options;
  Workload phase = Workload::train;
  int expert_waves = 1;  // this and kv_dtype are only for serving
  Precision kv_dtype = Precision::bf16;

  // Two jobs have the same routing only if they share it.
  auto operator<=>(const Job&) const = default;

  bool serves() const { return phase != Workload::train; }
  // Of each sequence, in a step.
  int new_tokens() const { return phase == Workload::decode ? 1 : seq_len; }
  int dp(int gpus) const { return gpus / tp / cp / pp; }
  int micro_batches(int gpus) const { return global_batch / dp(gpus) / micro_batch; }
  bool splits_sequence() const { return sequence_parallel && tp > 1; }
  // Of one micro-batch, on one context-parallel rank.
  double tokens() const { return static_cast<double>(micro_batch) * new_tokens() / cp; }
  // Those that one rank holds between the tensor-parallel blocks, and those that it routes to experts.
  double local_tokens() const { return tokens() / (splits_sequence() ? tp : 1); }
  double routed_tokens() const { return tokens() / tp; }
  // The forward pass of one micro-batch runs beside the backward pass of another, or in serving, beside the
  // other's forward pass.
  bool pairs_passes() const { return overlap_ep && ep > 1; }

  // DualPipe is two V-shaped pipelines that mirror each other, each of half the ranks and half the micro-batches.
  // They hold the same weights, so they count as replicas, and a "stage" is a rank of each.
  bool is_v_shaped() const { return traits_of(schedule).placement != ChunkPlacement::round_robin; }
  int halves() const { return traits_of(schedule).placement == ChunkPlacement::mirrored_v ? 2 : 1; }
  int stages() const { return pp / halves(); }
  int chunks() const { return is_v_shaped() ? 2 : virtual_stages; }  // of each stage
  int slots() const { return stages() * chunks(); }                  // in the model

  // Whether one stage holds the embedding and the loss.
  bool has_both_ends() const { return stages() == 1 || is_v_shaped(); }

  // The ranks that hold the same weights, and into how many shards they cut a kind of state.
  int replicas(int gpus, Family family = kCommon) const {
    return gpus / stages() / (family == kCommon ? tp : ep * expert_tp);
  }
  int shards(ModelState state, int gpus, Family family = kCommon) const;

  // Whether the state is held as PyTorch holds it: by DDP if that is all the parallelism, and else by FSDP.
  // Offloading, and groups of their own for the kinds of state, are beyond that.
  bool has_native_state() const;
  bool uses_ddp() const { return has_native_state() && zero == 0 && tp * cp * pp * ep == 1; }
  bool uses_fsdp() const { return has_native_state() && !uses_ddp(); }
  bool uses_fsdp2() const { return uses_fsdp() && (framework.fully_shard == FullyShard::always || pp > 1); }
  // For each parameter, as they are accumulated and reduced.
  double gradient_bytes() const;
};

std::vector<Key> job_keys();

// Fills in the framework's defaults. Checks each key alone; job_check.hpp checks them together.
Job read_job(const input::Object& file);

// So that reading it back gives the same job. Options at their defaults are left out.
nlohmann::ordered_json to_json(const Job& job);

// With a fused attention kernel, selective recomputation in a model with experts or latents means the norms, the
// up-projections and the experts' activation (arXiv:2412.19437, section 3.2.3). Otherwise it means attention's core.
// `recompute_modules` overrides either.
bool recomputes_lightly(const Model& model, const Job& job);

// The options in use that change what the model computes, in words.
std::vector<std::string> changes_to_numerics(const Job& job);

}  // namespace hopcast::traces
