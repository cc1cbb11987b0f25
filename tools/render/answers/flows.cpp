#include "hopcast/tools/render/answers/flows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "hopcast/cost_models/links/traffic.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"

namespace hopcast::tools {
namespace {

using cost_models::TrafficFlow;

constexpr std::size_t kShown = 10;

constexpr std::string_view kInexact =
    " Crowded stretches were solved in steps of under 1% of a flow's time; --exact solves every start and finish.";

// All of a short list; of a long one, those that finish last.
std::string flow_table(const std::vector<TrafficFlow>& flows, const std::vector<sim::Duration>& finishes) {
  std::vector<std::size_t> order(flows.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() > kShown) {
    std::ranges::partial_sort(order, order.begin() + kShown, {},
                              [&](std::size_t i) { return std::pair(sim::Duration() - finishes[i], i); });
    order.resize(kShown);
  }
  std::vector<Row> rows = {
      {order.size() < flows.size() ? "Last flows" : "Flow", "src", "dst", "size", "start (us)", "finish (us)", "rate"}};
  for (const std::size_t i : order) {
    const TrafficFlow& flow = flows[i];
    rows.push_back({grouped(i + 1), std::to_string(flow.source), std::to_string(flow.target), to_string(flow.size),
                    fmt::format("{:.1f}", flow.start.microseconds()), fmt::format("{:.1f}", finishes[i].microseconds()),
                    finishes[i] > flow.start ? to_string(flow.size / (finishes[i] - flow.start)) : "-"});
  }
  return table("<>>>>>>", rows);
}

}  // namespace

Answer traffic_answer(const cost_models::Machine& machine, const std::vector<cost_models::TrafficFlow>& flows,
                      const cost_models::TrafficResult& result) {
  std::vector<double> finishes;
  std::vector<sim::Duration> lengths;
  for (std::size_t i = 0; i < flows.size(); ++i) {
    finishes.push_back(result.finishes[i].microseconds());
    lengths.push_back(result.finishes[i] - flows[i].start);
  }
  std::ranges::sort(lengths);
  const auto quantile = [&](double share) {
    return lengths[static_cast<std::size_t>(std::ceil(share * lengths.size())) - 1];
  };

  Answer answer = {{{"finish_us", result.end.microseconds()},
                    {"median_flow_us", quantile(0.5).microseconds()},
                    {"p99_flow_us", quantile(0.99).microseconds()},
                    {"exact", result.exact},
                    {"busiest_links", Json::array()},
                    {"flow_finish_us", finishes}}};
  std::vector<Row> links = {{"Busiest links", "on the wire", "busy"}};
  for (const cost_models::ResourceLoad& load : std::span(result.loads).first(std::min(kShown, result.loads.size()))) {
    answer.json["busiest_links"].push_back({{"link", machine.name(load.resource)},
                                            {"wire_bytes", load.carried.count()},
                                            {"utilisation", load.utilisation}});
    links.push_back(
        {input::printable(machine.name(load.resource)), to_string(load.carried), percent(load.utilisation)});
  }
  answer.text =
      cluster_line(machine.cluster()) + "\n" +
      paragraph(fmt::format("The last of {} finishes at {}. The median flow takes {}, and the 99th percentile {}.{}",
                            counted(flows.size(), "flow"), to_string(result.end), to_string(quantile(0.5)),
                            to_string(quantile(0.99)), result.exact ? "" : kInexact)) +
      "\n" + flow_table(flows, result.finishes) + "\n" + table("<>>", links) +
      paragraph(fmt::format("{} busy: the share of the whole time that the link is in use.", kWireLegend));
  return answer;
}

}  // namespace hopcast::tools
