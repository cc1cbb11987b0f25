#include "hopcast/tools/render/serving/run_answer.hpp"

#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/tools/render/serving/wording.hpp"

namespace hopcast::tools {
namespace {

using serving::Outcome;

double in_ms(sim::Duration time) { return time.microseconds() / 1000; }

void add_latencies(Json& json, const std::string& name, const std::optional<serving::Latencies>& latencies) {
  using serving::Latencies;
  for (const auto& [ending, member] : {std::pair("_ms", &Latencies::mean),
                                       {"_p50_ms", &Latencies::p50},
                                       {"_p90_ms", &Latencies::p90},
                                       {"_p99_ms", &Latencies::p99}}) {
    json[name + ending] = latencies ? Json(in_ms(*latencies.*member)) : Json();
  }
}

Json pool_figures(const serving::Service& service, int index, const Outcome& outcome) {
  const serving::Pool& pool = service.deployment().pools[index];
  const serving::PlacedInstance& instance = service.instances(index)[0];
  const serving::Settings& settings = instance.steps->settings();
  const serving::GpuMemory& memory = instance.steps->memory();
  const serving::PoolActivity& activity = outcome.pools[index];
  const auto over_steps = [&](double sum) { return activity.stepping > 0 ? sum / activity.stepping : 0; };
  Json shares;
  for (std::size_t part = 0; part < activity.parts.size(); ++part)
    shares[std::string(serving::kStepPartNames[part])] = over_steps(activity.parts[part]);
  const double token_bytes = memory.shape.per_token;
  return {{"role", name_of(pool.role)},
          {"gpus", pool.gpus()},
          {"max_batch", settings.max_batch},
          {"max_batch_tokens", settings.max_batch_tokens},
          {"memory_fraction", settings.memory_fraction},
          {"weights_gib", memory.weights.gibibytes()},
          {"kv_cache_gib", instance.cache.gibibytes()},
          {"kv_cache_tokens", token_bytes > 0 ? Json(std::floor(instance.cache.count() / token_bytes)) : Json()},
          {"kv_use", over_steps(activity.cache_use)},
          {"kv_peak_use", activity.peak_cache_use},
          {"preemptions", activity.preemptions},
          {"mean_batch", over_steps(activity.decodes)},
          {"busy_share", activity.busy / pool.replicas / outcome.duration.seconds()},
          {"prefill_share", activity.busy > 0 ? activity.with_prompts / activity.busy : 0},
          {"lost_to_transfers_share", over_steps(activity.lost_to_transfers)},
          {"step_shares", shares}};
}

std::string latency_table(const Outcome& outcome, const serving::Deployment& deployment) {
  std::vector<Row> rows = {{"", "mean", "median", "p90", "p99"}};
  const auto add = [&](const char* name, const serving::Latencies& times) {
    rows.push_back({name, to_string(times.mean), to_string(times.p50), to_string(times.p90), to_string(times.p99)});
  };
  add("First token (TTFT)", outcome.ttft);
  rows.push_back({"  in a queue", to_string(outcome.queueing + outcome.front_end)});
  if (deployment.is_disaggregated()) rows.push_back({"  KV transfer", to_string(outcome.kv_transfer)});
  if (outcome.tpot) add("Each later token (TPOT)", *outcome.tpot);
  add("Whole request", outcome.end_to_end);
  return table("<>>>>", rows);
}

// A column for each pool.
std::string pool_table(const Json& pools) {
  std::vector<Row> rows;
  const auto add = [&](const std::string& label, const char* path, std::string (*show)(double)) {
    Row& row = rows.emplace_back(Row{label});
    for (const Json& pool : pools) {
      const Json& value = pool[Json::json_pointer(path)];
      row.push_back(value.is_null() ? "-" : show(value));
    }
  };
  const auto gibibytes = [](double gib) { return to_string(sim::gibibytes(gib)); };
  if (pools.size() > 1) rows.push_back({"", "prefill", "decode"});
  add("Weights on a GPU", "/weights_gib", gibibytes);
  add("KV cache on a GPU", "/kv_cache_gib", gibibytes);
  add("  in tokens", "/kv_cache_tokens", grouped);
  add("  in use, on average", "/kv_use", percent);
  add("  in use, at most", "/kv_peak_use", percent);
  add("Preemptions", "/preemptions", grouped);
  add("Requests decoding in a step", "/mean_batch", grouped);
  add("  limit", "/max_batch", grouped);
  add("Limit on a step's tokens", "/max_batch_tokens", grouped);
  add("Time in steps", "/busy_share", percent);
  add("  of which with prompts", "/prefill_share", percent);
  rows.push_back({"Shares of a step"});
  for (const std::string_view part : serving::kStepPartNames) {
    const auto has_part = [&](const Json& pool) { return pool["step_shares"][std::string(part)] > 0; };
    if (std::ranges::any_of(pools, has_part))
      add(fmt::format("  {}", part), fmt::format("/step_shares/{}", part).c_str(), percent);
  }
  return table("<" + std::string(pools.size(), '>'), rows);
}

std::string throughput_sentences(const Outcome& outcome, const serving::Deployment& deployment,
                                 const serving::Load& load) {
  if (outcome.is_overloaded) {
    const std::string rates = fmt::format("It is overloaded: {} requests/s arrive and {} are served",
                                          rate_text(load.requests_per_s), rate_text(outcome.saturated_requests_per_s));
    if (load.concurrency == 0) return rates + ", so the queue grows for as long as the load lasts, and TTFT with it.";
    return fmt::format("{}. With {} under way the rest wait to be sent, which TTFT does not count.", rates,
                       grouped(load.concurrency));
  }
  const auto tokens = [](double rate) { return rate < 10 ? rate_text(rate) : grouped(rate); };
  std::string served =
      fmt::format("It serves {} output tokens/s, or {} a GPU, in {} requests/s.", tokens(outcome.output_tokens_per_s),
                  tokens(outcome.output_tokens_per_s / deployment.gpus()), rate_text(outcome.requests_per_s));
  if (!outcome.is_too_short()) return served;
  return fmt::format(
      "{} Requests arrive for only {} and each takes {}, "
      "so the run is too short to show whether it keeps up; raise `{}`.",
      served, to_string(outcome.arrivals), to_string(outcome.end_to_end.mean),
      load.trace ? "trace_repeats" : "requests");
}

std::string run_summary(const Outcome& outcome, const serving::Deployment& deployment, const serving::Load& load) {
  std::string summary = throughput_sentences(outcome, deployment, load);
  if (load.limits.any() && outcome.is_overloaded) {
    summary += fmt::format(" So far {} of the requests keep within the limits.", percent(outcome.within_limits));
  } else if (load.limits.any()) {
    summary += fmt::format(" The limits are {}: {} of the requests keep within them.",
                           outcome.meets(load.limits) ? "met" : "NOT met", percent(outcome.within_limits));
  }
  return summary + " " + what_binds(outcome, deployment);
}

}  // namespace

Json serving_figures(const Outcome& outcome, const serving::Deployment& deployment,
                     const serving::LatencyLimits& limits) {
  Json json = {{"layout", layout_name(deployment)},
               {"gpus", deployment.gpus()},
               {"output_tokens_per_s", outcome.output_tokens_per_s},
               {"output_tokens_per_s_per_gpu", outcome.output_tokens_per_s / deployment.gpus()},
               {"input_tokens_per_s", outcome.input_tokens_per_s},
               {"requests_per_s", outcome.requests_per_s}};
  add_latencies(json, "ttft", outcome.ttft);
  add_latencies(json, "tpot", outcome.tpot);
  add_latencies(json, "end_to_end", outcome.end_to_end);
  if (deployment.is_disaggregated()) json["kv_transfer_ms"] = in_ms(outcome.kv_transfer);
  std::int64_t preemptions = 0;
  for (const serving::PoolActivity& pool : outcome.pools) preemptions += pool.preemptions;
  json.update({{"queueing_ms", in_ms(outcome.queueing + outcome.front_end)},
               {"within_limits", limits.any() ? Json(outcome.within_limits) : Json()},
               {"meets_limits", outcome.meets(limits)},
               {"overloaded", outcome.is_overloaded},
               {"kv_peak_use", outcome.pools.back().peak_cache_use},
               {"preemptions", preemptions},
               {"limited_by", name_of(bottleneck_of(outcome, deployment).limit)},
               {"binds", what_binds(outcome, deployment)}});
  return json;
}

Answer run_answer(const serving::Service& service, const serving::Load& load, const serving::RunRecord& record,
                  const Outcome& outcome) {
  constexpr int kQueueSpans = 60;
  const serving::Deployment& deployment = service.deployment();
  const topology::Cluster& cluster = service.platform().cluster();
  const std::string summary = run_summary(outcome, deployment, load);
  const std::vector<std::string> assumptions = serving_assumptions(service, load);
  Json json = serving_figures(outcome, deployment, load.limits);
  json.update({{"workload", "serving"},
               {"requests", outcome.requests},
               {"too_short", outcome.is_too_short()},
               {"duration_s", outcome.duration.seconds()},
               {"cached_share", outcome.cached_share},
               {"fetched_share", outcome.fetched_share},
               {"summary", summary},
               {"assumptions", assumptions},
               {"deployment", to_json(deployment)}});
  for (int pool = 0; pool < std::ssize(deployment.pools); ++pool)
    json["pools"].push_back(pool_figures(service, pool, outcome));
  for (const serving::QueueSample& sample : queue_over_time(record, kQueueSpans))
    json["queue"].push_back(
        {{"time_s", sample.time.seconds()}, {"waiting", sample.waiting}, {"decoding", sample.decoding}});

  const std::string layout = layout_name(deployment);
  std::string run =
      fmt::format("The run is of {} in {}.", counted(outcome.requests, "request"), to_string(outcome.duration));
  if (outcome.cached_share > 0)
    run += fmt::format(" The prefix cache has {} of the prompts' tokens.", percent(outcome.cached_share));
  std::string text = cluster_line(cluster) + model_line(service.model()) + engine_line(deployment, service.model()) +
                     fmt::format("Layout   {}, on {} of the {}\n", layout, grouped(deployment.gpus()),
                                 counted(cluster.gpu_count(), "GPU")) +
                     load_lines(load);
  text += "\n" + paragraph(summary) + "\n" + latency_table(outcome, deployment) + "\n" + pool_table(json["pools"]) +
          "\n" + assumptions_text(assumptions) + "\n" + layout_legend(layout, run);
  return {std::move(json), std::move(text)};
}

void add_load_curve(Answer& answer, const serving::Scenario& scenario, const std::vector<serving::LoadPoint>& points) {
  const serving::LatencyLimits& limits = scenario.load.limits;
  const bool is_closed = scenario.load.requests_per_s == 0;
  std::vector<Row> rows = {{is_closed ? "clients" : "requests/s", "output tokens/s", "TTFT", "p99", "TPOT", "p99"}};
  if (limits.any()) rows[0].emplace_back("within limits");
  const std::string alignment = std::string(rows[0].size(), '>') + "<";
  answer.json["curve"] = Json::array();
  for (const auto& [offered, outcome] : points) {
    Json& point = answer.json["curve"].emplace_back(serving_figures(outcome, scenario.deployment, limits));
    point[is_closed ? "concurrency" : "offered_requests_per_s"] = offered;
    Row& row = rows.emplace_back(Row{fmt::format("{:g}", offered), grouped(outcome.output_tokens_per_s),
                                     to_string(outcome.ttft.mean), to_string(outcome.ttft.p99),
                                     outcome.tpot ? to_string(outcome.tpot->mean) : "-",
                                     outcome.tpot ? to_string(outcome.tpot->p99) : "-"});
    if (limits.any()) row.push_back(percent(outcome.within_limits));
    if (outcome.is_overloaded) row.emplace_back("overloaded");
  }
  answer.text += "\nUnder other loads:\n" + table(alignment, rows);
}

}  // namespace hopcast::tools
