#include "hopcast/traces/job/job_check.hpp"

#include <utility>

#include <fmt/core.h>

namespace hopcast::traces {

namespace {

// The embedding and the loss may each take a slot of their own.
constexpr int kSlotsWithoutLayers = 2;

// The first kind of state whose shards do not divide those of the state before it, or for the first, the replicas.
std::optional<ModelState> ill_sharded(const Job& job, int gpus) {
  int before = job.replicas(gpus);
  for (const ModelState state : {kOptimizerState, kGradientState, kParameterState}) {
    if (std::exchange(before, job.shards(state, gpus)) % job.shards(state, gpus) != 0) return state;
  }
  return std::nullopt;
}

// Of one tensor-parallel rank, the heads that context parallelism trades tokens for but cannot divide. Recurrent layers
// trade in either mode.
std::optional<int> indivisible_heads(const Model& model, const Job& job) {
  const bool trades_all = job.cp_mode == ContextMode::all_to_all;
  for (const int heads : {trades_all ? model.heads : 0, trades_all ? model.window.heads : 0, model.recurrence.heads}) {
    if (heads / job.tp % job.cp != 0) return heads / job.tp;
  }
  return std::nullopt;
}

std::optional<Rule> broken_degree(const Model& model, const Job& job, int gpus) {
  if (!splits_evenly(model, job.tp)) return Rule::tp_divides_model;
  if (gpus % job.tp != 0) return Rule::tp_divides_gpus;
  if (gpus / job.tp % job.cp != 0) return Rule::cp_divides_gpus;
  if (indivisible_heads(model, job)) return Rule::cp_divides_heads;
  if (gpus / job.tp / job.cp % job.pp != 0) return Rule::pp_divides_gpus;
  if (job.pp > model.layers + model.mtp_layers + kSlotsWithoutLayers) return Rule::pp_has_layers;
  const int experts = model.experts.count > 0 ? model.experts.count + job.routing->redundant_experts : 1;
  if (job.ep > experts || std::max(1, model.experts.ffn_hidden) % job.expert_tp != 0) return Rule::experts_divide_model;
  if (gpus / job.pp % (job.ep * job.expert_tp) != 0) return Rule::experts_divide_stage;
  if (job.new_tokens() % (job.cp * (job.splits_sequence() ? job.tp : 1)) != 0) return Rule::tp_divides_sequence;
  if (job.global_batch % job.dp(gpus) != 0) return Rule::dp_divides_batch;
  return std::nullopt;
}

std::string widths_to_split(const Model& model) {
  std::string text = fmt::format("{} heads, {} key-value heads", model.heads, model.kv_heads);
  const auto add = [&](int count, std::string_view what) {
    if (count > 0) text += fmt::format(", {} {}", count, what);
  };
  add(model.window.heads, "heads in windowed layers");
  add(model.window.kv_heads, "key-value heads in windowed layers");
  add(model.recurrence.heads, "recurrent heads");
  add(model.recurrence.key_heads, "recurrent key heads");
  return model.ffn_hidden > 0 ? text + fmt::format(" and MLP width {}", model.ffn_hidden) : text;
}

Complaint explain_experts(Rule rule, const Model& model, const Job& job, int gpus) {
  const std::string_view key = job.ep > 1 ? "ep" : "expert_tp";
  if (model.experts.count == 0) return {key, "a dense model has no experts to spread; use 1"};
  const int width = gpus / job.pp;
  if (model.experts.ffn_hidden % job.expert_tp != 0 || width % job.expert_tp != 0) {
    const auto divides = [&](std::int64_t count) {
      return model.experts.ffn_hidden % count == 0 && width % count == 0;
    };
    return {"expert_tp",
            fmt::format("{} must divide an expert's width of {} and a stage's {} GPUs; {}", job.expert_tp,
                        model.experts.ffn_hidden, width, input::nearest_counts(job.expert_tp, width, divides))};
  }
  const std::string nearest = input::nearest_counts(
      job.ep, model.experts.count, [&](std::int64_t count) { return width / job.expert_tp % count == 0; });
  if (rule == Rule::experts_divide_model)
    return {"ep", fmt::format("{} experts cannot fill {} ranks; {}", model.experts.count, job.ep, nearest)};
  return {"ep", fmt::format("ep x expert_tp = {} x {} does not divide a stage's {} GPUs; {}", job.ep, job.expert_tp,
                            width, nearest)};
}

Complaint explain_shards(const Job& job, int gpus) {
  const ModelState state = ill_sharded(job, gpus).value();
  const int before =
      state == kOptimizerState ? job.replicas(gpus) : job.shards(static_cast<ModelState>(state - 1), gpus);
  const int count = job.shards(state, gpus);
  constexpr std::array<std::string_view, 3> kKeys = {"optimizer_shards", "gradient_shards", "parameter_shards"};
  std::string_view key = "shard_group";
  for (int other = kParameterState; other >= state; --other)
    key = job.options.sharding.planes[other].shards == count ? kKeys[other] : key;
  return {key,
          fmt::format("{} does not divide the {} {}; {}", count, before,
                      state == kOptimizerState ? "replicas" : kKeys[state - 1],
                      input::nearest_counts(count, before, [&](std::int64_t shards) { return before % shards == 0; }))};
}

}  // namespace

std::optional<Rule> broken_rule(const Model& model, const Job& job, int gpus) {
  if (const std::optional<Rule> rule = broken_degree(model, job, gpus)) return rule;
  if (job.global_batch / job.dp(gpus) % job.micro_batch != 0) return Rule::micro_batch_divides_batch;
  if (job.virtual_stages > 1 && !traits_of(job.schedule).interleaves) return Rule::chunks_need_interleaving;
  if (job.virtual_stages > 1 && job.pp == 1) return Rule::chunks_need_pipeline;
  if (job.pp % job.halves() != 0) return Rule::dualpipe_needs_halves;
  const int layers = model.layers + model.mtp_layers;
  if (job.slots() > layers + kSlotsWithoutLayers) return Rule::chunks_have_layers;
  const std::vector<int>& split = job.layer_split;
  if (!split.empty() && (std::ssize(split) != job.slots() || std::reduce(split.begin(), split.end()) != layers))
    return Rule::split_fits_slots;
  if (job.options.tuning.frozen_layers > model.layers) return Rule::frozen_layers_exist;
  if (ill_sharded(job, gpus)) return Rule::shards_divide_replicas;
  const int micro_batches = job.micro_batches(gpus);
  if (job.virtual_stages > 1 && micro_batches % job.pp != 0) return Rule::pp_divides_micro_batches;
  if (job.serves() && job.pairs_passes() && micro_batches % 2 != 0) return Rule::pairs_have_micro_batches;
  if (micro_batches < traits_of(job.schedule).least_rounds * job.pp || micro_batches % job.halves() != 0)
    return Rule::v_has_micro_batches;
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
  const int slots = model.layers + model.mtp_layers + kSlotsWithoutLayers;
  const int most_batch = 2 * (job.global_batch + std::min(gpus, 1 << 16) * job.pp);
  switch (rule) {
    case Rule::tp_divides_model:
      return complain("tp", &Job::tp, model.heads, Rule::tp_divides_gpus,
                      fmt::format("{} does not divide the model's {}", job.tp, widths_to_split(model)));
    case Rule::tp_divides_gpus:
      return complain("tp", &Job::tp, model.heads, rule, fmt::format("{} does not divide the {} GPUs", job.tp, gpus));
    case Rule::cp_divides_gpus:
      return complain("cp", &Job::cp, gpus, Rule::cp_divides_heads,
                      fmt::format("tp x cp = {} x {} does not divide the {} GPUs", job.tp, job.cp, gpus));
    case Rule::cp_divides_heads:
      return complain("cp", &Job::cp, gpus, rule,
                      fmt::format("by all-to-all, {} must divide a rank's {} heads", job.cp,
                                  indivisible_heads(model, job).value_or(0)));
    case Rule::experts_divide_model:
    case Rule::experts_divide_stage:
      return explain_experts(rule, model, job, gpus);
    case Rule::shards_divide_replicas:
      return explain_shards(job, gpus);
    case Rule::dualpipe_needs_halves:
      return complain("pp", &Job::pp, slots, rule, "dualpipe needs an even number of stages");
    case Rule::split_fits_slots:
      return {"layer_split",
              fmt::format("expected {} counts that add up to {} layers", job.slots(), slots - kSlotsWithoutLayers)};
    case Rule::frozen_layers_exist:
      return {"frozen_layers", fmt::format("the model has {} layers; use at most that", model.layers)};
    case Rule::pairs_have_micro_batches:
      return {"overlap_ep", fmt::format("this needs an even count of micro-batches, and a replica has {}; use false, "
                                        "or change global_batch or micro_batch",
                                        job.micro_batches(gpus))};
    case Rule::v_has_micro_batches:
      return complain("global_batch", &Job::global_batch, most_batch * job.micro_batch, rule,
                      fmt::format("{} needs {}at least {} micro-batches, and a replica has {}", name_of(job.schedule),
                                  job.halves() > 1 ? "an even count of " : "",
                                  traits_of(job.schedule).least_rounds * job.pp, job.micro_batches(gpus)));
    case Rule::pp_divides_gpus:
      return complain(
          "pp", &Job::pp, slots, Rule::pp_has_layers,
          fmt::format("tp x cp x pp = {} x {} x {} does not divide the {} GPUs", job.tp, job.cp, job.pp, gpus));
    case Rule::pp_has_layers:
      return complain("pp", &Job::pp, slots, rule,
                      fmt::format("{} layers cannot fill {} stages", model.layers, job.pp));
    case Rule::tp_divides_sequence:
      return complain("seq_len", &Job::seq_len, job.seq_len + job.tp * job.cp, rule,
                      fmt::format("splitting the sequence needs a multiple of {}, not {}",
                                  job.cp * (job.splits_sequence() ? job.tp : 1), job.seq_len));
    case Rule::dp_divides_batch:
      return complain(
          "global_batch", &Job::global_batch, most_batch, rule,
          fmt::format("{} sequences do not divide among {} data-parallel replicas ({} GPUs / tp {} / cp {} / pp {})",
                      job.global_batch, job.dp(gpus), gpus, job.tp, job.cp, job.pp));
    case Rule::micro_batch_divides_batch:
      return complain(
          "micro_batch", &Job::micro_batch, job.global_batch / job.dp(gpus), rule,
          fmt::format("{} does not divide a replica's {} sequences", job.micro_batch, job.global_batch / job.dp(gpus)));
    case Rule::chunks_need_interleaving:
      return {"virtual_stages", fmt::format("schedule '{}' sets its own chunks; use 1, or schedule 'interleaved'",
                                            name_of(job.schedule))};
    case Rule::chunks_need_pipeline:
      return {"virtual_stages", "interleaving needs pp of 2 or more; use 1"};
    case Rule::chunks_have_layers:
      if (job.is_v_shaped())
        return complain("pp", &Job::pp, slots, rule,
                        fmt::format("{} layers cannot fill {} chunks", model.layers, job.slots()));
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
