#include "hopcast/traces/job/job.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace hopcast::traces {
namespace {

// "tp-cp-dp-pp". Those left out follow in that order. Megatron's orders also name ep, which has its own rule here.
RankOrder read_rank_order(const input::Object& file) {
  std::vector<Dimension> order;
  std::istringstream names(file.text("rank_order", "tp"));
  for (std::string name; std::getline(names, name, '-');) {
    if (name == "ep") continue;
    const auto index = std::ranges::find(kDimensionNames, name) - kDimensionNames.begin();
    if (index == std::ssize(kDimensionNames) || std::ranges::count(order, static_cast<Dimension>(index)) > 0) {
      file.fail("rank_order", fmt::format("expected tp, cp, dp and pp, each once at most, as in tp-cp-pp-dp; not '{}'",
                                          input::printable(name)));
    }
    order.push_back(static_cast<Dimension>(index));
  }
  for (const Dimension dimension : {kTensor, kContext, kData, kPipeline}) {
    if (std::ranges::count(order, dimension) == 0) order.push_back(dimension);
  }
  return {order[0], order[1], order[2], order[3]};
}

std::vector<int> read_layer_split(const input::Object& file) {
  std::vector<int> split;
  if (!file.has("layer_split")) return split;
  const std::vector<std::vector<double>> rows = file.rows("layer_split", {0, 4096});
  for (const double count : rows[0]) {
    if (count != std::floor(count) || rows.size() > 1)
      file.fail("layer_split", "expected one list of whole numbers, such as 7,9,9,7");
    split.push_back(static_cast<int>(count));
  }
  return split;
}

// From names with spaces between them; all, if there is no such key.
unsigned bits_of(const input::Object& runs, std::string_view key, const input::Names& names) {
  unsigned bits = runs.has(key) ? 0 : ~0U;
  std::istringstream words(runs.text(key, ""));
  for (std::string word; words >> word;) bits |= 1U << (std::ranges::find(names, word) - names.begin());
  return bits;
}

SupportedOptions read_supported_options(const input::Object& runs) {
  const auto all = [](const auto& names) { return input::Names(names.begin(), names.end()); };
  return {bits_of(runs, "schedule", all(kScheduleNames)), bits_of(runs, "zero", {"0", "1", "2", "3"}),
          bits_of(runs, "cp_mode", all(kContextModeNames)), bits_of(runs, "moe_backend", all(kBackendNames)),
          bits_of(runs, "overlap_ep", {"false", "true"})};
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
  if (phase == Workload::decode && file.count("cp", {1, 4096}, 1) > 1)
    file.fail("cp", "one new token cannot be split; use 1");
  if (phase == Workload::decode && file.flag("sequence_parallel", false))
    file.fail("sequence_parallel", "one new token cannot be split; use false");
  return file.over(input::Object::parse(
      R"({"zero": 0, "sequence_parallel": false, "attention": "cudnn", "overlap_gradients": false})", "serving"));
}

const input::Object& framework_catalogue() {
  static const input::Object kFrameworks = input::Object::parse(
#include "frameworks.json.inc"
      , "frameworks");
  return kFrameworks;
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
          .runs = read_supported_options(traits.object("runs"))};
}

}  // namespace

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

std::vector<Key> job_keys() {
  std::vector<Key> keys = {
      {"seq_len", "N", "Tokens in a sequence"},
      {"global_batch", "N", "Sequences in a step"},
      {"micro_batch", "N", "Sequences in a micro-batch"},
      {"tp", "N", "Tensor-parallel degree"},
      {"pp", "N", "Pipeline-parallel degree; data parallelism takes the GPUs left"},
      {"cp", "N", "Context-parallel degree"},
      {"cp_mode", "NAME", "ring or all-to-all"},
      {"rank_order", "LIST", "From the fastest to vary (tp-cp-dp-pp)"},
      {"layer_split", "LIST", "Layers in each chunk of the model, such as 7,9,9,7"},
      {"virtual_stages", "N", "Model chunks on each pipeline stage"},
      {"schedule", "NAME", "gpipe, 1f1b, interleaved, zb1p, zb2p, dualpipe or dualpipev"},
      {"zero", "N", "Shard the optimizer (1), gradients too (2), parameters too (3)"},
      {"sequence_parallel", "BOOL", "Split norms and residuals over the tensor-parallel ranks"},
      {"recompute", "NAME", "none, selective or full"},
      {"precision", "NAME", "fp16, bf16 or fp8"},
      {"framework", "NAME", "megatron-core, megatron-2021, fsdp, deepseek or generic"},
      {"attention", "NAME", "unfused, flash1, flash2 or cudnn"},
      {"fused_norm", "BOOL", "Each norm is one kernel"},
      {"overlap_gradients", "BOOL", "Reduce gradients and gather weights by bucket, beside compute"},
      {"overlap_tp", "BOOL", "Pipeline sequence-parallel traffic with its GEMMs"},
      {"overlap_pp", "BOOL", "Send between interleaved stages beside compute"},
      {"bucket_bytes", "SIZE", "Gradient bucket, such as 200MB; 0 for Megatron's rule"},
      {"phase", "NAME", "train, prefill or decode, where seq_len is the context held"},
      {"kv_dtype", "NAME", "Of the KV cache: bf16 or fp8"},
  };
  const std::vector<Key> of_experts = {
      {"ep", "N", "Expert-parallel degree"},
      {"expert_tp", "N", "Tensor-parallel degree within an expert"},
      {"moe_backend", "NAME", "all-to-all, all-gather, deepep, deepep-low-latency,\nthunderep or aggregated"},
      {"overlap_ep", "BOOL", "Run one micro-batch's exchanges beside another's compute"},
      {"expert_waves", "N", "In serving, pipeline the experts with their exchanges"}};
  for (const std::vector<Key>& list : {of_experts, routing_keys(), exchange_keys()}) {
    for (const Key& key : list) keys.push_back({key.name, key.value, key.help, "Experts"});
  }
  for (const Key& key : option_keys()) keys.push_back(key);
  return keys;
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
  const std::vector<std::string> names = frameworks.keys();

  const std::string name = file.text("framework", names[0]);
  const input::Object traits = input::look_up(frameworks, name, "framework", file.where("framework"));
  input::Object job = (phase == Workload::train ? file : serving_defaults(file, phase)).over(traits.object("defaults"));
  const int waves = job.count("expert_waves", {1, 64}, 1);
  if (waves > 1 && file.flag("overlap_ep", false))
    file.fail("expert_waves", "waves and overlap_ep are alternatives; keep one");
  if (waves > 1) job = job.with("overlap_ep", "false", "");
  if (phase == Workload::decode && !file.has("moe_backend") && job.text("moe_backend", "") == "deepep")
    job = job.with("moe_backend", "deepep-low-latency", "");

  const int virtual_stages = job.count("virtual_stages", {1, 4096}, 1);
  const auto schedule = job.choice<Schedule>("schedule", kScheduleNames,
                                             virtual_stages > 1 ? Schedule::interleaved : Schedule::one_f_one_b);
  const bool is_v_shaped = schedule >= Schedule::dualpipe;
  const auto precision = job.choice<Precision>("precision", kPrecisionNames, Precision::bf16);
  const Payload payload =
      precision == Precision::fp8 && traits.flag("narrow_activations", false) ? Payload::fp8 : Payload::bf16;
  return {
      .seq_len = job.count("seq_len", {1, 1 << 24}),
      .global_batch = job.count("global_batch", {1, 1 << 24}),
      .micro_batch = job.count("micro_batch", {1, 1 << 16}, 1),
      .tp = job.count("tp", {1, 4096}, 1),
      .pp = job.count("pp", {1, 4096}, 1),
      .cp = job.count("cp", {1, 4096}, 1),
      .ep = job.count("ep", {1, 1024}, 1),
      .expert_tp = job.count("expert_tp", {1, 4096}, 1),
      // A V has two chunks on each stage, whether or not the job counts them.
      .virtual_stages = is_v_shaped && virtual_stages == 2 ? 1 : virtual_stages,
      .schedule = schedule,
      .cp_mode = job.choice<ContextMode>("cp_mode", kContextModeNames, ContextMode::ring),
      .rank_order = read_rank_order(job),
      .layer_split = read_layer_split(job),
      .zero = job.count("zero", {0, 3}),
      .sequence_parallel = job.flag("sequence_parallel"),
      .recompute = job.choice<Recompute>("recompute", kRecomputeNames, Recompute::none),
      .precision = precision,
      .framework = read_framework(name, traits),
      .attention = job.choice<AttentionKernel>("attention", kAttentionKernelNames),
      .fused_norm = job.flag("fused_norm"),
      .overlap_gradients = job.flag("overlap_gradients"),
      .overlap_tp = job.flag("overlap_tp"),
      .overlap_pp = job.flag("overlap_pp"),
      .overlap_ep = job.flag("overlap_ep", is_v_shaped),
      .bucket_bytes = job.size("bucket_bytes", {0, 1e13}, sim::Bytes()),
      .exchange = read_exchange(job, job.choice<Backend>("moe_backend", kBackendNames, Backend::all_to_all), payload),
      .routing = std::make_shared<RoutingSpec>(read_routing(job)),
      .options = read_options(job),
      .phase = phase,
      .expert_waves = waves,
      .kv_dtype = job.choice<Precision>("kv_dtype", kPrecisionNames, Precision::bf16),
  };
}

nlohmann::ordered_json to_json(const Job& job) {
  std::vector<std::string_view> order;
  for (const Dimension dimension : job.rank_order) order.push_back(kDimensionNames[dimension]);
  nlohmann::ordered_json json = {
      {"format_version", input::kFormatVersion},
      {"seq_len", job.seq_len},
      {"global_batch", job.global_batch},
      {"micro_batch", job.micro_batch},
      {"tp", job.tp},
      {"pp", job.pp},
      {"cp", job.cp},
      {"ep", job.ep},
      {"expert_tp", job.expert_tp},
      {"cp_mode", name_of(job.cp_mode)},
      {"rank_order", fmt::format("{}", fmt::join(order, "-"))},
      {"virtual_stages", job.virtual_stages},
      {"schedule", name_of(job.schedule)},
      {"zero", job.zero},
      {"sequence_parallel", job.sequence_parallel},
      {"phase", name_of(job.phase)},
      {"recompute", name_of(job.recompute)},
      {"precision", name_of(job.precision)},
      {"framework", job.framework.name},
      {"attention", name_of(job.attention)},
      {"fused_norm", job.fused_norm},
      {"overlap_gradients", job.overlap_gradients},
      {"overlap_tp", job.overlap_tp},
      {"overlap_pp", job.overlap_pp},
      {"overlap_ep", job.overlap_ep},
      {"bucket_bytes", static_cast<std::int64_t>(job.bucket_bytes.count())},
      {"moe_backend", name_of(job.exchange.backend)},
  };
  if (!job.layer_split.empty()) json["layer_split"] = job.layer_split;
  if (job.serves()) json.update({{"expert_waves", job.expert_waves}, {"kv_dtype", name_of(job.kv_dtype)}});
  write_keys(json, job.exchange);
  write_keys(json, *job.routing);
  write_keys(json, job.options);
  return json;
}

bool recomputes_lightly(const Model& model, const Job& job) {
  return job.recompute == Recompute::selective && job.attention != AttentionKernel::unfused &&
         (model.experts.count > 0 || model.latents.kv_rank > 0);
}

std::vector<std::string> changes_to_numerics(const Job& job) {
  const JobOptions& options = job.options;
  std::vector<std::string> changes;
  if (options.sync.compression != Compression::none) changes.emplace_back("gradient compression");
  if (options.sync.by_deadline) changes.emplace_back("updating layers before the whole gradient's norm is known");
  if (job.kv_dtype == Precision::fp8) changes.emplace_back("an 8-bit KV cache");
  if (job.routing->capacity_factor > 0) changes.emplace_back("token dropping");
  if (options.tuning.base_weights != WeightFormat::bf16) changes.emplace_back("quantised base weights");
  if (job.ep > 1 && job.precision != Precision::fp8 && std::ranges::any_of(job.exchange.payload, is_narrow))
    changes.emplace_back("8-bit expert traffic");
  return changes;
}

}  // namespace hopcast::traces
