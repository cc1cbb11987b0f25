#include "hopcast/tools/render/prediction.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/planner/questions/bids.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/money.hpp"
#include "hopcast/tools/render/notes.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;
using planner::TimeSplit;
using traces::kAxisNames;

Json stage_json(const planner::StageMemory& memory) {
  return {{"stage", memory.stage},
          {"weights_gib", memory.weights.gibibytes()},
          {"gradients_gib", memory.gradients.gibibytes()},
          {"optimizer_gib", memory.optimizer.gibibytes()},
          {"activations_gib", memory.activations.gibibytes()},
          {"logits_gib", memory.logits.gibibytes()},
          {"buffers_gib", memory.buffers.gibibytes()},
          {"kv_cache_gib", memory.kv_cache.gibibytes()},
          {"recurrent_state_gib", memory.recurrent_state.gibibytes()},
          {"host_gib", memory.host.gibibytes()},
          {"allocated_gib", memory.allocated().gibibytes()},
          {"reserve_gib", memory.reserve.gibibytes()},
          {"capacity_gib", memory.capacity.gibibytes()}};
}

// Such as "12 attention and 36 delta".
std::string mixer_counts(const traces::Model& model) {
  std::map<traces::Mixer, int> mixers;
  for (int layer = 0; layer < model.layers; ++layer) ++mixers[layer_type(model, layer).mixer];
  mixers.erase(traces::Mixer::none);
  std::vector<std::string> counts;
  for (const auto& [mixer, count] : mixers) {
    counts.push_back(fmt::format("{} {}", count, name_of(mixer)));
    if (traits_of(mixer).has_window) counts.back() += fmt::format(" (window {})", grouped(model.window.tokens));
  }
  return listed(counts, "and");
}

std::string feed_forward_counts(const traces::Model& model) {
  std::map<traces::FeedForward, int> layers;
  for (int layer = 0; layer < model.layers; ++layer) ++layers[layer_type(model, layer).feed_forward];
  std::vector<std::string> counts;
  if (const int dense = layers[traces::FeedForward::dense]; dense > 0)
    counts.push_back(fmt::format("{} with a dense MLP", dense));
  if (const int sparse = layers[traces::FeedForward::experts]; sparse > 0)
    counts.push_back(fmt::format("{} with experts", sparse));
  return counts.empty() ? "none with an MLP" : listed(counts, "and");
}

// Serving reads the weights as they are stored, and fp8 arithmetic narrows any that are wider.
std::string stored_weights_line(const planner::Scenario& scenario) {
  const double bits = mean_stored_bits(scenario.model);
  const traces::FineTuning& tuning = scenario.job.options.tuning;
  if (bits == traces::kUnquantisedBits) return "";
  if (scenario.job.serves()) return fmt::format("         Its weights are stored in {:.1f} bits on average\n", bits);
  if (tuning.lora_rank == 0 || tuning.base_weights != traces::WeightFormat::bf16) return "";
  return fmt::format("         Its {:.1f}-bit weights are counted in 16 bits here; --base-weights keeps them narrow\n",
                     bits);
}

Json traffic_json(const planner::Replay& step) {
  Json json = Json::object();
  for (std::size_t axis = 0; axis < kAxisNames.size(); ++axis) {
    const planner::AxisTraffic& traffic = step.traffic[axis];
    if (traffic.limit.empty()) continue;
    json[std::string(kAxisNames[axis])] = {{"busy_s", traffic.busy.seconds()},
                                           {"alone_s", traffic.alone.seconds()},
                                           {"late_share", traffic.late},
                                           {"rival", traffic.rival ? Json(name_of(*traffic.rival)) : Json()},
                                           {"bytes_per_gpu", traffic.sent.count()},
                                           {"op", traffic.op},
                                           {"op_bytes", traffic.size.count()},
                                           {"algorithm", traffic.way},
                                           {"protocol", name_of(traffic.choice.protocol)},
                                           {"channels", traffic.choice.channels},
                                           {"limit", traffic.limit}};
  }
  return json;
}

std::string cause_of(const planner::AxisTraffic& traffic) {
  if (traffic.limit == cost_models::kLatencyLimit) return "bound by latency";
  return traffic.limit == cost_models::kChannelLimit ? "bound by NCCL's channels"
                                                     : fmt::format("bound by the {}", traffic.limit);
}

std::string range_text(sim::Duration step, double error) {
  return fmt::format("{} to {}", to_string(step * (1 / (1 + error))), to_string(step * (1 + error)));
}

// The switches that every training job has, whether or not it names them.
std::string software_line(const planner::Scenario& scenario) {
  const traces::Job& job = scenario.job;
  if (job.serves()) return "";
  const Json used = software_in_use(scenario.model, job);
  const auto text = [&](const char* key) { return used[key].get<std::string>(); };
  std::vector<std::string> parts = {fuses_elementwise(job) ? "fused activations" : "eager activations",
                                    fmt::format("a {} loss", text("loss"))};
  if (has_dropout(job)) parts.emplace_back("dropout");
  if (used.contains("fp8_recipe")) parts.push_back(text("fp8_recipe") + " scaling");
  if (used.contains("routing")) parts.push_back(text("routing") + " routing");
  parts.emplace_back(job.options.software.master_weights ? "master weights" : "no master weights");
  parts.push_back(text("moment_dtype") + " moments");
  // FSDP's may follow from a strategy that is still to be chosen.
  if (job.framework.fully_shard != traces::FullyShard::in_pipelines)
    parts.push_back(text("reduce_dtype") + " gradients");
  return paragraph("Assumes  " + listed(parts, "and"), "         ");
}

}  // namespace

Json to_json(const Prediction& prediction, const planner::Scenario& scenario) {
  const planner::Replay& step = prediction.step;
  Json stages = Json::array();
  for (const planner::StageMemory& stage : prediction.memory.stages) stages.push_back(stage_json(stage));
  Json links = Json::array();
  for (const planner::LinkUse& link : step.links) {
    links.push_back({{"kind", link.kind}, {"wire_bytes", link.carried.count()}, {"utilisation", link.utilisation}});
  }
  const int gpus = scenario.cluster.gpu_count();
  Json json = {{"step_time_s", step.time.seconds()},
               {"exposed_comm_s", step.split.communication().seconds()},
               {"input_stall_s", step.split.of(traces::Axis::input).seconds()},
               {"peak_memory_gib", prediction.memory.fullest().allocated().gibibytes()},
               {"fits", prediction.memory.fits()},
               {"tokens_per_s", prediction.tokens_per_s},
               {"mfu", prediction.mfu},
               {"job", to_json(prediction.job)},
               {"strategy", strategy_name(prediction.job, gpus)},
               {"gpus", gpus},
               {"dp", prediction.job.dp(gpus)},
               {"micro_batches", prediction.job.micro_batches(gpus)},
               {"parameters", parameter_count(scenario.model)},
               {"limited_by", what_limits(prediction)},
               {"compute_basis", name_of(compute_basis(scenario))},
               {"breakdown_s", split_json(step.split)},
               {"compute_split_s",
                {{"arithmetic", step.arithmetic().seconds()}, {"memory_bandwidth", step.memory_bound().seconds()}}},
               {"critical_path_s", split_json(step.critical_path)},
               {"traffic", traffic_json(step)},
               {"links", links},
               {"memory", stages},
               {"notes", notes_on(prediction, scenario)},
               {"inputs",
                {{"cluster", Json::parse(scenario.cluster.spec().file.dump())},
                 {"model", Json::parse(scenario.model_file.dump())}}}};
  const planner::StepRange range = step_range(scenario, prediction);
  json["step_time_range_s"] = {step.time.seconds() / (1 + range.error), step.time.seconds() * (1 + range.error)};
  json["range_reasons"] = Json::array();
  for (const planner::Doubt doubt : range.doubts) json["range_reasons"].push_back(name_of(doubt));
  if (!prediction.job.serves()) {
    json["peak_reserved_gib"] =
        std::ranges::max(prediction.memory.stages, {}, &planner::StageMemory::reserved).reserved.gibibytes();
    json["fit_probability"] = fit_probability(prediction.memory);
    json["software"] = software_in_use(scenario.model, prediction.job);
  }
  if (prediction.job.serves()) {
    json.update({{"tokens_per_s_per_gpu", prediction.tokens_per_s / gpus},
                 {"latency_s", prediction.latency().seconds()},
                 {"kv_cache_gib", prediction.memory.fullest().kv_cache.gibibytes()},
                 {"recurrent_state_gib", prediction.memory.fullest().recurrent_state.gibibytes()}});
  }
  if (const auto& spread = prediction.spread)
    json["jitter"] = {{"median_s", spread->median.seconds()},
                      {"p99_s", spread->p99.seconds()},
                      {"deviation_s", spread->deviation.seconds()},
                      {"simulated_steps", spread->simulated_steps}};
  if (step.shortcuts.micro_batches > 0) json["shortcuts"]["micro_batches"] = step.shortcuts.micro_batches;
  if (step.shortcuts.replicas > 0) json["shortcuts"]["replicas"] = step.shortcuts.replicas;
  if (step.shortcuts.links_alike) json["shortcuts"]["links_alike"] = true;
  if (step.shortcuts.excess > 0) json["shortcuts"]["excess_share"] = step.shortcuts.excess;
  if (step.shortcuts.shortfall > 0) json["shortcuts"]["shortfall_share"] = step.shortcuts.shortfall;
  if (const auto& balance = prediction.balance) {
    json["balance"] = {{"unbalanced_s", balance->unbalanced.seconds()},
                       {"micro_batches_moved", balance->micro_batches_moved},
                       {"layers_moved", balance->layers_moved},
                       {"moved_bytes", balance->moved.count()},
                       {"move_s", balance->move_time.seconds()}};
  }
  return json;
}

Json split_json(const TimeSplit& split) {
  Json json = Json::object();
  for (const auto& [part, time] : planner::breakdown_of(split)) json[std::string(name_of(part))] = time.seconds();
  return json;
}

std::string part_name(planner::StepPart part) {
  if (part == planner::StepPart::bubble) return "waiting for other ranks";
  if (part == planner::StepPart::host) return "host launch";
  const auto* axis = std::ranges::find(kAxisNames, name_of(part));
  if (axis == kAxisNames.end()) return std::string(name_of(part));
  return traffic_name(static_cast<traces::Axis>(axis - kAxisNames.begin()));
}

std::optional<planner::StepPart> part_with_key(std::string_view key) {
  const auto* name = std::ranges::find(planner::kStepPartNames, key);
  if (name == planner::kStepPartNames.end()) return std::nullopt;
  return static_cast<planner::StepPart>(name - planner::kStepPartNames.begin());
}

std::string part_name(std::string_view key) {
  const std::optional<planner::StepPart> part = part_with_key(key);
  return part ? part_name(*part) : input::printable(key);
}

std::string likely_range(const Prediction& prediction, const planner::Scenario& scenario) {
  return range_text(prediction.step.time, step_range(scenario, prediction).error);
}

std::string likely_range(sim::Duration step, const planner::Scenario& scenario) {
  return range_text(step, likely_error(scenario));
}

std::string model_line(const traces::Model& model) {
  std::string line =
      fmt::format("Model    {}: {} parameters", input::printable(model.name), abbreviated(parameter_count(model)));
  if (model.experts.count > 0) line += fmt::format(" ({} active)", abbreviated(active_parameter_count(model)));
  line += fmt::format(", {}, hidden {}\n", counted(model.layers, "layer"), model.hidden);
  if (model.mixers.empty() && model.feed_forwards.empty()) return line;
  return line + paragraph(fmt::format("         Layers: {}; {}", mixer_counts(model), feed_forward_counts(model)),
                          "         ");
}

std::string job_lines(const planner::Scenario& scenario) {
  const traces::Job& job = scenario.job;
  const std::string batch = job.phase == traces::Workload::decode
                                ? fmt::format("one more token for {} of {}", counted(job.global_batch, "request"),
                                              counted(job.seq_len, "token"))
                                : fmt::format("{}{} x {} tokens", job.serves() ? "a prefill of " : "",
                                              grouped(job.global_batch), grouped(job.seq_len));
  const bool is_guess = compute_basis(scenario) == cost_models::Basis::guessed;
  return model_line(scenario.model) + stored_weights_line(scenario) +
         paragraph(
             fmt::format("Step     {} in {}, on {} with {} attention", batch, name_of(job.precision),
                         job.framework.is_engine ? "a serving engine" : job.framework.name, name_of(job.attention)),
             "         ") +
         software_line(scenario) +
         (is_guess ? "Note     This GPU generation has too few published runs to fit, so compute times are less sure.\n"
                   : "");
}

std::string scenario_lines(const planner::Scenario& scenario) {
  return cluster_line(scenario.cluster) + job_lines(scenario);
}

std::string what_limits(const Prediction& prediction) {
  const planner::Replay& step = prediction.step;
  struct Part {
    sim::Duration time;
    std::string name;
    std::string detail;
  };
  std::vector<Part> losses = {
      {step.split.bubble, prediction.job.pp > 1 ? "the pipeline bubble" : "waiting for slower ranks"},
      {step.split.host, "the host's launch rate"}};
  for (std::size_t axis = 0; axis < kAxisNames.size(); ++axis) {
    losses.push_back(
        {step.split.exposed[axis], traffic_name(static_cast<traces::Axis>(axis)), ", " + cause_of(step.traffic[axis])});
  }
  const bool runs_twice =
      prediction.job.recompute == traces::Recompute::full && !recomputes_some_layers(prediction.job);
  std::vector<Part> parts = {{step.arithmetic(), "arithmetic", runs_twice ? ", with every forward pass run twice" : ""},
                             {step.memory_bound(), "memory bandwidth"},
                             *std::ranges::max_element(losses, {}, &Part::time)};
  std::ranges::stable_sort(parts, std::greater(), &Part::time);
  constexpr double kLeastShown = 0.0005;
  std::vector<std::string> rest;
  for (const Part& part : std::span(parts).subspan(1)) {
    if (part.time / step.time >= kLeastShown)
      rest.push_back(fmt::format("{} ({}{})", part.name, percent(part.time / step.time), part.detail));
  }
  return fmt::format("{} ({} of the step{}){}{}", parts[0].name, percent(parts[0].time / step.time), parts[0].detail,
                     rest.empty() ? "" : ", then ", listed(rest, "and"));
}

std::string offer_line(const planner::Offer& offer) {
  return offer_line(offer.name, offer.scenario.cluster, listing_of(offer).pricing);
}

std::string offer_line(const std::string& name, const topology::Cluster& cluster, const planner::Pricing& pricing) {
  const topology::NodeType& type = cluster.type({});
  const std::string nics = type.nic_count() == 0 ? ""
                                                 : fmt::format(" and {} x {:g} Gb/s {}", type.nic_count(),
                                                               8 * type.nic_rate(0).gigabytes_per_second(),
                                                               name_of(cluster.fabric().spec().network));
  const std::string terms = pricing_text(pricing);
  return paragraph(fmt::format("Cluster  {}: nodes of {} {}{}{}{}", name, type.gpu_count(),
                               input::printable(type.gpu(0).name), nics, terms.empty() ? "" : ", at ", terms),
                   "         ");
}

}  // namespace hopcast::tools
