#include "hopcast/tools/render/answers/moe_layer.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/layer.hpp"
#include "hopcast/tools/render/legends.hpp"

namespace hopcast::tools {
namespace {

using planner::LayerResult;

void add_phases(Answer& answer, const LayerResult& result, const traces::ByPhase<planner::PhaseTime>& alone) {
  std::vector<Row> rows = {{"Phase", "payload", "alone", "limit", "latency: median", "p99", "PCIe crossings a byte"}};
  for (const traces::Phase phase : {traces::kDispatch, traces::kCombine}) {
    const std::string name(traces::kPhaseNames[phase]);
    const planner::PhaseResult& summary = result.phases[phase];
    answer.json[name] = {{"limit", alone[phase].limit},
                         {"median_latency_us", summary.latency.median.microseconds()},
                         {"p99_latency_us", summary.latency.p99.microseconds()},
                         {"pcie_crossings", summary.pcie_crossings},
                         {"messages", Json::array()}};
    for (const auto& [size, count] : summary.messages)
      answer.json[name]["messages"].push_back({{"bytes", size.count()}, {"count", count}});
    rows.push_back({name, std::string(name_of(result.setting.exchange.payload[phase])), to_string(alone[phase].time),
                    alone[phase].limit, to_string(summary.latency.median), to_string(summary.latency.p99),
                    fmt::format("{:.2f}", summary.pcie_crossings)});
  }
  answer.text += table("<<><>>>", rows) +
                 paragraph(
                     "dispatch: tokens going to their experts. combine: their way back. alone: the phase with no "
                     "compute beside it. latency: of one token, and p99 is what 99 in 100 are within.");
}

void add_links(Answer& answer, const LayerResult& result) {
  std::vector<Row> rows = {{"Links, for each rank", "payload", "on the wire", "efficiency", "busiest"}};
  answer.json["links"] = Json::array();
  for (const planner::LinkClass& link : result.links) {
    answer.json["links"].push_back({{"kind", link.kind},
                                    {"payload_bytes", link.payload.count()},
                                    {"wire_bytes", link.wire.count()},
                                    {"efficiency", link.payload / link.wire},
                                    {"utilisation", link.utilisation}});
    rows.push_back({link.kind, to_string(link.payload), to_string(link.wire), percent(link.payload / link.wire),
                    percent(link.utilisation)});
  }
  answer.text += "\n" + table("<>>>>", rows) +
                 paragraph(fmt::format("{} busiest: the time that the fullest such link is in use.", kWireLegend));
}

std::string message_table(const LayerResult& result) {
  std::map<int, traces::ByPhase<double>> counts;  // by power of two
  for (const traces::Phase phase : {traces::kDispatch, traces::kCombine}) {
    for (const auto& [size, count] : result.phases[phase].messages)
      counts[std::max(0, std::ilogb(size.count()))][phase] += count;
  }
  const auto shown = [](double count) {
    return count == 0 ? "-" : count < 100 ? fmt::format("{:.3g}", count) : grouped(count);
  };
  std::vector<Row> rows = {{"Messages of each rank", "dispatch", "combine"}};
  for (const auto& [power, count] : counts) {
    rows.push_back({fmt::format("{} to {}", to_string(sim::Bytes(std::ldexp(1, power))),
                                to_string(sim::Bytes(std::ldexp(2, power)))),
                    shown(count[0]), shown(count[1])});
  }
  return table("<>>", rows);
}

// What the setting leaves to the machine.
std::string exchange_notes(const planner::MoeLayer& layer, const LayerResult& result) {
  const traces::ExchangeSpec& exchange = result.setting.exchange;
  if (exchange.backend != traces::Backend::aggregated)
    return result.sms > 0 && exchange.sms == 0 ? "; it takes " + counted(result.sms, "SM") : "";
  traces::ExchangeSpec direct = exchange;
  direct.path = traces::CopyPath::p2p;
  const bool falls_back = exchange.path == traces::CopyPath::automatic && !obstacle(layer.groups()[0], direct).empty();
  return std::string(falls_back ? "; GPUs without P2P bounce through the host" : "") +
         (result.by_copies ? "" : "; its many copies are simulated as steady flows");
}

}  // namespace

Answer layer_answer(const planner::MoeLayer& layer, const planner::LayerResult& result,
                    const traces::ByPhase<planner::PhaseTime>& alone, bool has_model) {
  const traces::Placement& placement = layer.placement();
  Answer answer = {{{"dispatch_us", alone[0].time.microseconds()}, {"combine_us", alone[1].time.microseconds()}}};
  answer.json.update(to_json(result));
  answer.json.update({{"ep", layer.setup().ep},
                      {"tokens", std::llround(layer.setup().tokens)},
                      {"sms", result.sms},
                      {"imbalance", placement.imbalance()},
                      {"dropped", placement.dropped},
                      {"padded", placement.padded}});
  if (has_model)
    answer.json.update({{"parameters", parameter_count(layer.setup().model)},
                        {"active_parameters", active_parameter_count(layer.setup().model)}});
  answer.text = layer_lines(layer) +
                paragraph(fmt::format("Setting  {}{}", setting_name(result.setting), exchange_notes(layer, result)),
                          "         ") +
                "\n" +
                paragraph(fmt::format(
                    "The layer takes {}: {} of compute on the busiest rank, and {} ({}) of exposed communication.",
                    to_string(result.time), to_string(result.compute), to_string(result.exposed()),
                    percent(result.exposed() / result.time))) +
                "\n";
  add_phases(answer, result, alone);
  add_links(answer, result);
  answer.text += "\n" + message_table(result);
  return answer;
}

}  // namespace hopcast::tools
