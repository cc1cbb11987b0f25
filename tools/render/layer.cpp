#include "hopcast/tools/render/layer.hpp"

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

std::string flush_name(const traces::Flush& flush) {
  std::vector<std::string> limits;
  if (flush.bytes > sim::Bytes()) limits.push_back(to_string(flush.bytes));
  if (flush.tokens > 0) limits.push_back(counted(flush.tokens, "token"));
  if (flush.wait > sim::Duration()) limits.push_back(to_string(flush.wait));
  return limits.empty() ? "the end" : listed(limits, "or");
}

std::string routing_name(const planner::MoeLayer& layer) {
  const traces::RoutingSpec& routing = layer.setup().routing;
  const traces::Placement& placement = layer.placement();
  std::string text =
      routing.skew == traces::Skew::zipf       ? fmt::format("Zipf {:g}", routing.zipf)
      : routing.skew == traces::Skew::hot_rank ? fmt::format("{} to one rank", percent(routing.hot_share))
      : routing.skew == traces::Skew::measured ? fmt::format("as measured in layer {}", placement.load_layer)
                                               : "balanced";
  const int limit = layer.setup().model.experts.node_limit;
  if (limit > 0 && limit <= layer.groups()[0].nodes().back()) text += ", each to at most " + counted(limit, "node");
  if (routing.redundant_experts > 0) text += ", with " + counted(routing.redundant_experts, "redundant expert");
  if (placement.imbalance() > 1.005)
    text += fmt::format("; the busiest rank has {:.2f} times the mean load", placement.imbalance());
  if (routing.capacity_factor > 0) text += fmt::format("; {} dropped", percent(placement.dropped));
  if (routing.pad_to_capacity) text += fmt::format(" and {} padding", percent(placement.padded));
  return text;
}

}  // namespace

Json to_json(const planner::LayerSetting& setting) {
  Json json = {{"backend", name_of(setting.exchange.backend)}, {"overlap", name_of(setting.overlap)}};
  if (setting.waves > 0) json["waves"] = setting.waves;
  write_keys(json, setting.exchange);
  return json;
}

Json to_json(const planner::LayerResult& result) {
  return {{"layer_us", result.time.microseconds()},
          {"compute_us", result.compute.microseconds()},
          {"exposed_comm_us", result.exposed().microseconds()},
          {"median_latency_us", result.latency.median.microseconds()},
          {"p99_latency_us", result.latency.p99.microseconds()},
          {"setting_name", setting_name(result.setting)},
          {"setting", to_json(result.setting)}};
}

std::string layer_lines(const planner::MoeLayer& layer) {
  const planner::LayerSetup& setup = layer.setup();
  const traces::Model& model = setup.model;
  const traces::Experts& experts = model.experts;
  const std::string whole =
      model.vocab == 1 ? ""
                       : fmt::format("{}: {} parameters, {} active; ", input::printable(model.name),
                                     abbreviated(parameter_count(model)), abbreviated(active_parameter_count(model)));
  const std::string others = layer.groups().size() > 1 ? fmt::format(", beside {} on the same links",
                                                                     counted(layer.groups().size() - 1, "other group"))
                                                       : "";
  const std::string format =
      model.bits.experts > 0 ? fmt::format("{:.1f} bits", model.bits.experts) : std::string(name_of(experts.weights));
  constexpr std::string_view kIndent = "         ";
  return cluster_line(layer.groups()[0].platform().cluster()) +
         paragraph(fmt::format("Model    {}top {} of {} experts, each {} x {} in {}", whole, experts.top_k,
                               experts.count, model.routed_width(), experts.ffn_hidden, format),
                   kIndent) +
         paragraph(fmt::format("Routing  {} on each of {} ranks{}; {}", counted(setup.tokens, "token"), setup.ep,
                               others, routing_name(layer)),
                   kIndent);
}

std::string setting_name(const planner::LayerSetting& setting) {
  const traces::ExchangeSpec& exchange = setting.exchange;
  std::string text(name_of(exchange.backend));
  if (exchange.backend == traces::Backend::deepep && exchange.sms > 0) text += fmt::format(" on {} SMs", exchange.sms);
  if (exchange.backend == traces::Backend::aggregated) {
    const auto& [out, back] = exchange.flush;
    if (exchange.path != traces::CopyPath::automatic) text += fmt::format(" by {}", name_of(exchange.path));
    text += fmt::format(" at {}{}, {} at once", flush_name(out),
                        out == back ? "" : " out and " + flush_name(back) + " back", exchange.concurrency);
    if (exchange.adaptive) text += ", adaptive";
    if (exchange.phase_lock) text += ", phase lock";
  }
  constexpr std::array kOverlaps = {"no overlap", "early dispatch", "two micro-batches"};
  if (setting.overlap != planner::Overlap::waves)
    return fmt::format("{}, {}", text, kOverlaps.at(static_cast<int>(setting.overlap)));
  return fmt::format("{}, {}{}", text, counted(setting.waves, "wave"),
                     exchange.backend == traces::Backend::deepep ? " in one kernel" : "");
}

}  // namespace hopcast::tools
