#include "hopcast/traces/job/job.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>

#include "hopcast/traces/job/key_table.hpp"

namespace hopcast::traces {
namespace {

// From names with spaces between them; all, if there is no such key.
unsigned bits_of(const input::Object& runs, std::string_view key, const input::Names& names) {
  unsigned bits = runs.has(key) ? 0 : ~0U;
  std::istringstream words(runs.text(key, ""));
  for (std::string word; words >> word;) bits |= 1U << (std::ranges::find(names, word) - names.begin());
  return bits;
}

SupportedOptions read_supported_options(const input::Object& runs) {
  const auto all = [](const auto& names) { return input::Names(names.begin(), names.end()); };
  return {bits_of(runs, "schedule", all(kScheduleNames)),
          bits_of(runs, "zero", {"0", "1", "2", "3"}),
          bits_of(runs, "cp_mode", all(kContextModeNames)),
          bits_of(runs, "moe_backend", all(kBackendNames)),
          bits_of(runs, "overlap_ep", {"false", "true"}),
          runs.flag("compile", false),
          runs.flag("cuda_graphs", false),
          runs.flag("per_op", false)};
}

// Serving has no gradients or optimizer, so keys for those would be ignored without a word.
input::Object serving_defaults(const input::Object& file, Workload phase) {
  for (const std::string_view key : {"zero", "virtual_stages", "recompute", "schedule", "bucket_bytes"}) {
    const std::string value = file.text(key, "0");
    if (value != "0" && value != "none" && value != "1f1b" && !(key == "virtual_stages" && value == "1"))
      file.fail(key, "this is for training; leave it out");
  }
  for (const Key& key : option_keys()) {
    if (file.has(key.name) && !key.name.starts_with("jitter"))
      file.fail(key.name, "this is for training; leave it out");
  }
  if (file.text("precision", "") == name_of(Precision::fp4))
    file.fail("precision", "fp4 arithmetic is modelled only in training; use fp8, and give the model 4-bit weights");
  if (phase == Workload::decode && file.count("cp", {1, 4096}, 1) > 1)
    file.fail("cp", "one new token cannot be split; use 1");
  if (phase == Workload::decode && file.flag("sequence_parallel", false))
    file.fail("sequence_parallel", "one new token cannot be split; use false");
  return file.over(input::Object::parse(
      R"({"zero": 0, "sequence_parallel": false, "attention": "cudnn", "overlap_gradients": false})", "serving"));
}

constexpr std::array<std::string_view, 3> kFullyShardNames = {"never", "in-pipelines", "always"};

// A version may be given with its patch number, as pip shows it. Empty for a framework that has none.
std::string read_version(const input::Object& file, const std::string& name, const input::Object& traits) {
  constexpr std::string_view kKey = "framework_version";
  if (!traits.has("versions") && file.has(kKey)) file.fail(kKey, "no versions of " + name + " are told apart");
  if (!traits.has("versions")) return "";
  const std::vector<std::string> known = traits.object("versions").keys();
  const std::string given = file.text(kKey, known.front());
  for (const std::string& version : known) {
    if (given == version || given.starts_with(version + ".")) return version;
  }
  file.fail(kKey, fmt::format("the settings of {} were checked against {}, not '{}'", name, fmt::join(known, " and "),
                              input::printable(given)));
}

Framework read_framework(const std::string& name, const input::Object& traits) {
  return {.name = name,
          .constants = traits.text("constants", name),
          .gradient_bytes = traits.number("gradient_bytes", {1, 8}),
          .optimizer_bytes = traits.number("optimizer_bytes", {0, 32}),
          .logit_bytes = traits.number("logit_bytes", {0, 32}),
          .fused_accumulation = traits.flag("fused_accumulation"),
          .fused_elementwise = traits.flag("fused_elementwise"),
          .async_tensor_backward = traits.flag("async_tensor_backward"),
          .dropout = traits.flag("dropout"),
          .balances_layers = traits.flag("balances_layers", false),
          .narrow_activations = traits.flag("narrow_activations", false),
          .scatter_gather = traits.flag("scatter_gather"),
          .runs = read_supported_options(traits.object("runs")),
          .fully_shard = traits.choice<FullyShard>("fully_shard", kFullyShardNames, FullyShard::never),
          .native_layers = traits.flag("native_layers", false),
          .loss = traits.choice<LossKernel>("loss", kLossKernelNames, LossKernel::plain),
          .fp8_recipe = traits.choice<Fp8Recipe>("fp8_recipe", kFp8RecipeNames, Fp8Recipe::delayed),
          .overlaps_parameter_gather = traits.flag("overlaps_parameter_gather", true),
          .bucket_parameters = traits.number("bucket_parameters", {0, 1e12}, 0),
          .buckets_first_chunk_only = traits.flag("buckets_first_chunk_only", false),
          .all_reduces_shards = traits.flag("all_reduces_shards", false),
          .splits_by_kv_heads = traits.flag("splits_by_kv_heads", false),
          .pairs_without_counts = traits.flag("pairs_without_counts", false)};
}

}  // namespace

const input::Object& framework_catalogue() {
  static const input::Object kFrameworks = input::Object::parse(
#include "frameworks.json.inc"
      , "frameworks");
  return kFrameworks;
}

int Job::shards(ModelState state, int gpus, Family family) const {
  const Sharding& sharding = options.sharding;
  const int all = replicas(gpus);
  // A kind of state that is not given its own group is cut at least as finely as the next, and no more finely than the
  // last.
  int count = sharding.planes[state].shards;
  if (count == 0) {
    count = zero <= state ? 1 : sharding.group > 0 ? sharding.group : all;
    for (int other = 0; other < static_cast<int>(kModelStateNames.size()); ++other) {
      if (const int given = sharding.planes[other].shards; given > 0)
        count = other < state ? std::min(count, given) : std::max(count, given);
    }
  }
  if (family == kCommon) return count;
  // With one replica of the other weights, a count of one does not tell whether the state is sharded over all or none.
  const bool follows_zero =
      sharding.group == 0 && std::ranges::max(sharding.planes, {}, &StateSharding::shards).shards == 0;
  const bool spans_all = all > 1 ? count == all : follows_zero && zero > state;
  return spans_all ? replicas(gpus, family) : std::gcd(count, replicas(gpus, family));
}

bool Job::has_native_state() const {
  const auto is_plain = [](const StateSharding& state) { return state.shards == 0 && !state.offload; };
  const bool defers_gradients = options.sync.by_deadline && zero == 0;
  return framework.fully_shard != FullyShard::never && !serves() && zero != 1 &&
         std::ranges::all_of(options.sharding.planes, is_plain) && options.sharding.cold_experts == 0 &&
         !defers_gradients;
}

double Job::gradient_bytes() const {
  if (options.software.reduce_dtype) return bytes_of(*options.software.reduce_dtype);
  if (uses_fsdp2()) return bytes_of(GradientType::fp32);
  // Gradients have the type of the weights that get them, and fp16's are scaled so that 16 bits hold them.
  if (!options.software.master_weights) return bytes_of(GradientType::bf16);
  if (uses_ddp()) return bytes_of(GradientType::fp32);
  if (precision == Precision::fp16 && framework.fused_accumulation) return bytes_of(GradientType::fp16);
  return framework.gradient_bytes;
}

Job read_job(const input::Object& file) {
  input::Names keys;
  for (const Key& key : job_keys()) keys.push_back(key.name);
  file.allow_only(keys);
  const auto phase = file.choice<Workload>("phase", kWorkloadNames, Workload::train);
  for (const std::string_view key : {"expert_waves", "kv_dtype"}) {
    if (phase == Workload::train && file.has(key)) file.fail(key, "this is for phase prefill or decode");
  }

  const input::Object& frameworks = framework_catalogue();
  const std::string name = file.text("framework", frameworks.keys()[0]);
  input::Object traits = input::look_up(frameworks, name, "framework", file.where("framework"));
  const std::string version = read_version(file, name, traits);
  if (!version.empty()) traits = traits.object("versions").object(version).over(traits);
  const input::Object given =
      (phase == Workload::train ? file : serving_defaults(file, phase)).over(traits.object("defaults"));
  for (const std::string_view key : {"seq_len", "global_batch"}) {
    if (!given.has(key)) given.fail(key, "this is required");
  }
  Job job;
  read_each_key(given, job);
  job.framework = read_framework(name, traits);
  job.framework.version = version;
  job.framework.has_first_version = version.empty() || version == traits.object("versions").keys().front();

  // The default framework does not serve, so an engine stands in its place. Any other keeps its own kernels.
  if (job.serves() && name == frameworks.keys()[0]) {
    job.framework.constants = kUsualEngine;
    job.framework.is_engine = true;
  }

  // These defaults follow from other keys.
  if (!given.has("schedule") && job.virtual_stages > 1) job.schedule = Schedule::interleaved;
  // A V has two chunks on each stage, whether or not the job counts them.
  if (job.is_v_shaped() && job.virtual_stages == 2) job.virtual_stages = 1;
  if (!given.has("overlap_ep")) job.overlap_ep = traits_of(job.schedule).pairing == Pairing::by_default;
  if (job.expert_waves > 1 && file.flag("overlap_ep", false))
    file.fail("expert_waves", "waves and overlap_ep are alternatives; keep one");
  if (job.expert_waves > 1) job.overlap_ep = false;
  if (phase == Workload::decode && !file.has("moe_backend") && job.exchange.backend == Backend::deepep)
    job.exchange.backend = Backend::deepep_low_latency;

  const bool dispatches_fp8 = job.precision == Precision::fp8 && job.framework.narrow_activations;
  job.exchange = read_exchange(given, job.exchange.backend, dispatches_fp8 ? Payload::fp8 : Payload::bf16);
  job.routing = std::make_shared<RoutingSpec>(read_routing(given));
  job.options = read_options(given);
  return job;
}

bool recomputes_lightly(const Model& model, const Job& job) {
  return job.recompute == Recompute::selective && job.attention != AttentionKernel::unfused &&
         (model.experts.count > 0 || model.latents.kv_rank > 0);
}

std::vector<std::string> changes_to_numerics(const Job& job) {
  const JobOptions& options = job.options;
  const bool has_narrow_payload =
      is_narrow(job.exchange.payload[kDispatch]) || is_narrow(job.exchange.payload[kCombine]);
  std::vector<std::string> changes;
  if (options.sync.compression != Compression::none) changes.emplace_back("gradient compression");
  if (options.sync.by_deadline) changes.emplace_back("updating layers before the whole gradient's norm is known");
  if (job.kv_dtype == Precision::fp8) changes.emplace_back("an 8-bit KV cache");
  if (job.routing->capacity_factor > 0) changes.emplace_back("token dropping");
  if (weight_bytes(options.tuning.base_weights) < weight_bytes(WeightFormat::bf16))
    changes.emplace_back("quantised base weights");
  if (!options.software.master_weights) changes.emplace_back("training without master weights");
  if (options.software.moment_dtype == MomentType::int8) changes.emplace_back("8-bit moments");
  if (options.software.fp8_attention && is_narrow(job.precision)) changes.emplace_back("8-bit attention");
  if (job.ep > 1 && !is_narrow(job.precision) && has_narrow_payload) changes.emplace_back("8-bit expert traffic");
  return changes;
}

}  // namespace hopcast::traces
