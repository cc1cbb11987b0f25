#include "hopcast/traces/job.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace hopcast::traces {
namespace {

// Refuses values that the field knows but the generator does not, in other words than a misspelling.
void refuse(const input::Object& file, std::string_view key, const input::Names& unmodelled,
            const input::Names& modelled) {
  const std::string value = file.text(key, "");
  if (std::ranges::find(unmodelled, value) != unmodelled.end()) {
    file.fail(key, fmt::format("'{}' is not modelled; the choices are {}", value, fmt::join(modelled, ", ")));
  }
}

void refuse_unmodelled(const input::Object& file) {
  refuse(file, "schedule", {"zb1p", "zb2p", "dualpipe", "dualpipev"}, {kScheduleNames.begin(), kScheduleNames.end()});
  refuse(file, "phase", {"prefill", "decode"}, {"train"});
  if (file.count("zero", {0, 3}, 0) > 1)
    file.fail("zero", "ZeRO-2 and ZeRO-3 are not modelled; the nearest choice is 1");
  if (file.count("cp", {1, 1 << 20}, 1) > 1) file.fail("cp", "context parallelism is not modelled; use 1");
  for (const std::string_view key : {"ep", "expert_tp"}) {
    if (file.count(key, {1, 1 << 20}, 1) > 1) file.fail(key, "a dense model has no experts to spread; use 1");
  }
  // These have no effect on such a job, but a misspelt value is still a mistake.
  if (file.has("phase")) file.index_in("phase", {"train"});
  if (file.has("cp_mode")) file.index_in("cp_mode", {"ring", "all-to-all"});
  if (file.has("moe_backend")) {
    file.index_in("moe_backend",
                  {"all-to-all", "all-gather", "deepep", "deepep-low-latency", "aggregated", "thunderep"});
  }
  file.flag("overlap_ep", false);
}

}  // namespace

std::vector<Key> job_keys() {
  return {
      {"seq_len", "N", "Tokens in a sequence"},
      {"global_batch", "N", "Sequences in a step"},
      {"micro_batch", "N", "Sequences in a micro-batch"},
      {"tp", "N", "Tensor-parallel degree"},
      {"pp", "N", "Pipeline-parallel degree; data parallelism takes the GPUs left"},
      {"virtual_stages", "N", "Model chunks on each pipeline stage"},
      {"schedule", "NAME", "gpipe, 1f1b or interleaved"},
      {"zero", "N", "1 shards the optimizer state over the data-parallel ranks; 0 does not"},
      {"sequence_parallel", "BOOL", "Split norms and residuals over the tensor-parallel ranks"},
      {"recompute", "NAME", "none, selective (the attention core) or full"},
      {"precision", "NAME", "fp16, bf16 or fp8"},
      {"framework", "NAME", "megatron-core, megatron-2021 or generic; sets the other defaults"},
      {"attention", "NAME", "unfused, flash1, flash2 or cudnn"},
      {"fused_norm", "BOOL", "Each norm is one kernel"},
      {"overlap_gradients", "BOOL", "Reduce gradients and gather weights by bucket, beside compute"},
      {"overlap_tp", "BOOL", "Pipeline sequence-parallel traffic with its GEMMs"},
      {"overlap_pp", "BOOL", "Send between interleaved stages beside compute"},
      {"bucket_bytes", "SIZE", "Gradient bucket, such as 200MB; 0 for Megatron's rule"},
      {"cp", "N", ""},
      {"cp_mode", "NAME", ""},
      {"ep", "N", ""},
      {"expert_tp", "N", ""},
      {"overlap_ep", "BOOL", ""},
      {"moe_backend", "NAME", ""},
      {"phase", "NAME", ""},
  };
}

Job read_job(const input::Object& file) {
  input::Names keys;
  for (const Key& key : job_keys()) keys.push_back(key.name);
  file.allow_only(keys);
  refuse_unmodelled(file);

  const input::Object frameworks = input::Object::parse(
#include "frameworks.json.inc"
      , "frameworks");
  const std::vector<std::string> names = frameworks.keys();
  refuse(file, "framework", {"fsdp", "deepseek"}, {names.begin(), names.end()});
  const std::string name = file.text("framework", names[0]);
  const input::Object traits = input::look_up(frameworks, name, "framework", file.where("framework"));
  const input::Object job = file.over(traits.object("defaults"));

  const int virtual_stages = job.count("virtual_stages", {1, 4096}, 1);
  return {
      .seq_len = job.count("seq_len", {1, 1 << 24}),
      .global_batch = job.count("global_batch", {1, 1 << 24}),
      .micro_batch = job.count("micro_batch", {1, 1 << 16}, 1),
      .tp = job.count("tp", {1, 4096}, 1),
      .pp = job.count("pp", {1, 4096}, 1),
      .virtual_stages = virtual_stages,
      .schedule = job.choice<Schedule>("schedule", kScheduleNames,
                                       virtual_stages > 1 ? Schedule::interleaved : Schedule::one_f_one_b),
      .zero = job.count("zero", {0, 1}),
      .sequence_parallel = job.flag("sequence_parallel"),
      .recompute = job.choice<Recompute>("recompute", kRecomputeNames, Recompute::none),
      .precision = job.choice<Precision>("precision", kPrecisionNames, Precision::bf16),
      .framework = {.name = name,
                    .gradient_bytes = traits.number("gradient_bytes", {1, 8}),
                    .optimizer_bytes = traits.number("optimizer_bytes", {0, 32}),
                    .logit_bytes = traits.number("logit_bytes", {0, 32}),
                    .fused_accumulation = traits.flag("fused_accumulation"),
                    .fused_elementwise = traits.flag("fused_elementwise"),
                    .async_tensor_backward = traits.flag("async_tensor_backward"),
                    .dropout = traits.flag("dropout"),
                    .scatter_gather = traits.flag("scatter_gather")},
      .attention = job.choice<AttentionKernel>("attention", kAttentionKernelNames),
      .fused_norm = job.flag("fused_norm"),
      .overlap_gradients = job.flag("overlap_gradients"),
      .overlap_tp = job.flag("overlap_tp"),
      .overlap_pp = job.flag("overlap_pp"),
      .bucket_bytes = job.size("bucket_bytes", {0, 1e13}, sim::Bytes()),
  };
}

nlohmann::ordered_json to_json(const Job& job) {
  return {
      {"format_version", input::kFormatVersion},
      {"seq_len", job.seq_len},
      {"global_batch", job.global_batch},
      {"micro_batch", job.micro_batch},
      {"tp", job.tp},
      {"pp", job.pp},
      {"cp", 1},
      {"ep", 1},
      {"expert_tp", 1},
      {"virtual_stages", job.virtual_stages},
      {"schedule", name_of(job.schedule)},
      {"zero", job.zero},
      {"sequence_parallel", job.sequence_parallel},
      {"phase", "train"},
      {"recompute", name_of(job.recompute)},
      {"precision", name_of(job.precision)},
      {"framework", job.framework.name},
      {"attention", name_of(job.attention)},
      {"fused_norm", job.fused_norm},
      {"overlap_gradients", job.overlap_gradients},
      {"overlap_tp", job.overlap_tp},
      {"overlap_pp", job.overlap_pp},
      {"bucket_bytes", static_cast<std::int64_t>(job.bucket_bytes.count())},
  };
}

}  // namespace hopcast::traces
