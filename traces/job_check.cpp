#include "hopcast/traces/job_check.hpp"

#include <fmt/core.h>

namespace hopcast::traces {

std::optional<Rule> broken_rule(const Model& model, const Job& job, int gpus) {
  const bool splits_kv = model.kv_heads % job.tp == 0 || job.tp % model.kv_heads == 0;
  if (model.heads % job.tp != 0 || model.ffn_hidden % job.tp != 0 || !splits_kv) return Rule::tp_divides_model;
  if (gpus % job.tp != 0) return Rule::tp_divides_gpus;
  if (gpus / job.tp % job.pp != 0) return Rule::pp_divides_gpus;
  // The embedding and the loss may each take a slot of their own.
  if (job.pp > model.layers + 2) return Rule::pp_has_layers;
  if (job.splits_sequence() && job.seq_len % job.tp != 0) return Rule::tp_divides_sequence;
  if (job.global_batch % job.dp(gpus) != 0) return Rule::dp_divides_batch;
  if (job.global_batch / job.dp(gpus) % job.micro_batch != 0) return Rule::micro_batch_divides_batch;
  if (job.virtual_stages == 1) return std::nullopt;
  if (job.schedule != Schedule::interleaved) return Rule::chunks_need_interleaving;
  if (job.pp == 1) return Rule::chunks_need_pipeline;
  if (job.pp * job.virtual_stages > model.layers + 2) return Rule::chunks_have_layers;
  if (job.micro_batches(gpus) % job.pp != 0) return Rule::pp_divides_micro_batches;
  return std::nullopt;
}

Complaint explain(Rule rule, const Model& model, const Job& job, int gpus) {
  // Offers the nearest values of one key that pass `last` and every rule before it.
  const auto complain = [&](std::string_view key, int Job::*member, int limit, Rule last, const std::string& cause) {
    Job other = job;
    const std::string nearest = input::nearest_counts(job.*member, limit, [&](std::int64_t value) {
      other.*member = static_cast<int>(value);
      const std::optional<Rule> broken = broken_rule(model, other, gpus);
      return !broken || *broken > last;
    });
    return Complaint{key, nearest.empty() ? cause : cause + "; " + nearest};
  };
  const int slots = model.layers + 2;
  const int most_batch = 2 * (job.global_batch + gpus * job.pp);
  switch (rule) {
    case Rule::tp_divides_model:
      return complain("tp", &Job::tp, model.heads, Rule::tp_divides_gpus,
                      fmt::format("{} does not divide the model's {} heads, {} key-value heads and MLP width {}",
                                  job.tp, model.heads, model.kv_heads, model.ffn_hidden));
    case Rule::tp_divides_gpus:
      return complain("tp", &Job::tp, model.heads, rule, fmt::format("{} does not divide the {} GPUs", job.tp, gpus));
    case Rule::pp_divides_gpus:
      return complain("pp", &Job::pp, slots, Rule::pp_has_layers,
                      fmt::format("tp x pp = {} x {} does not divide the {} GPUs", job.tp, job.pp, gpus));
    case Rule::pp_has_layers:
      return complain("pp", &Job::pp, slots, rule,
                      fmt::format("{} layers cannot fill {} stages", model.layers, job.pp));
    case Rule::tp_divides_sequence:
      return complain("seq_len", &Job::seq_len, job.seq_len + job.tp, rule,
                      fmt::format("sequence parallelism needs a multiple of tp {}, not {}", job.tp, job.seq_len));
    case Rule::dp_divides_batch:
      return complain(
          "global_batch", &Job::global_batch, most_batch, rule,
          fmt::format("{} sequences do not divide among {} data-parallel replicas ({} GPUs / tp {} / pp {})",
                      job.global_batch, job.dp(gpus), gpus, job.tp, job.pp));
    case Rule::micro_batch_divides_batch:
      return complain(
          "micro_batch", &Job::micro_batch, job.global_batch / job.dp(gpus), rule,
          fmt::format("{} does not divide a replica's {} sequences", job.micro_batch, job.global_batch / job.dp(gpus)));
    case Rule::chunks_need_interleaving:
      return {"virtual_stages", fmt::format("schedule '{}' has one chunk a stage; use 1, or schedule 'interleaved'",
                                            name_of(job.schedule))};
    case Rule::chunks_need_pipeline:
      return {"virtual_stages", "interleaving needs pp of 2 or more; use 1"};
    case Rule::chunks_have_layers:
      return complain("virtual_stages", &Job::virtual_stages, slots, rule,
                      fmt::format("{} layers cannot fill {} x {} chunks", model.layers, job.pp, job.virtual_stages));
    case Rule::pp_divides_micro_batches:
      break;
  }
  return complain("global_batch", &Job::global_batch, most_batch, rule,
                  fmt::format("interleaving needs a replica's {} micro-batches to be a multiple of pp {}",
                              job.micro_batches(gpus), job.pp));
}

}  // namespace hopcast::traces
