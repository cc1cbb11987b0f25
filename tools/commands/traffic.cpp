#include "hopcast/cost_models/links/traffic.hpp"

#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/leaving_out.hpp"

namespace hopcast::tools {
namespace {

using cost_models::TrafficFlow;

constexpr std::size_t kMostFlows = 5'000'000;
constexpr std::size_t kShown = 10;
constexpr std::string_view kInexact =
    " Crowded stretches were solved in steps of under 1% of a flow's time; --exact solves every start and finish.";

std::vector<TrafficFlow> read_flows(const std::string& path, int gpus) {
  const input::Names columns = {"src", "dst", "bytes", "start_us"};
  std::vector<TrafficFlow> flows;
  input::read_csv(path, columns, sim::mebibytes(256), [&](int line, const std::vector<std::string_view>& cells) {
    const auto cell = [&](int column, std::optional<double> value, double most, bool whole, std::string_view expected) {
      if (value && *value >= 0 && *value <= most && (!whole || *value == std::floor(*value))) return *value;
      throw input::Error(
          fmt::format("{}:{}: {}", path, line, columns[column]),
          fmt::format("expected {} from 0 to {}, not '{}'", expected, grouped(most), input::printable(cells[column])));
    };
    const auto rank = [&](int column) {
      return static_cast<int>(cell(column, input::parse_number(cells[column]), gpus - 1, true, "a rank"));
    };
    if (flows.size() == kMostFlows)
      throw input::Error(path, fmt::format("there are more than {} flows", grouped(kMostFlows)));
    flows.push_back({rank(0), rank(1),
                     sim::Bytes(cell(2, input::parse_quantity(cells[2]), 1e15, true, "a whole number of bytes")),
                     sim::microseconds(cell(3, input::parse_number(cells[3]), 1e12, false, "a time"))});
  });
  if (flows.empty()) throw input::Error(path, "there are no flows below the header");
  return flows;
}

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

Examined examine_flows(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const std::vector<TrafficFlow> flows = read_flows(request.flags.text("flows"), cluster.gpu_count());
  const cost_models::TrafficResult result = simulate_traffic(
      machine, flows, {request.flags.flag("exact", false) ? 0 : sim::kUsualTolerance, request.progress});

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
      cluster_line(cluster) + "\n" +
      paragraph(fmt::format("The last of {} finishes at {}. The median flow takes {}, and the 99th percentile {}.{}",
                            counted(flows.size(), "flow"), to_string(result.end), to_string(quantile(0.5)),
                            to_string(quantile(0.99)), result.exact ? "" : kInexact)) +
      "\n" + flow_table(flows, result.finishes) + "\n" + table("<>>", links);
  constexpr std::size_t kMostQuickFlows = 1000;
  return {std::move(answer),
          {cluster},
          cluster_key_effects(cluster, copies_use(machine, result.loads)),
          flows.size() <= kMostQuickFlows && cluster.gpu_count() <= kMostQuickGpus};
}

Answer run_traffic(Request& request) { return answer_and_warn(request, examine_flows); }

}  // namespace

Command traffic_command() {
  return {.name = "traffic",
          .summary = "Replay a list of flows, and show when they finish and the busiest links",
          .examples = {"--cluster dgx-h100:2 --flows examples/incast.csv",
                       "--cluster dgx-h100:2 --flows examples/incast.csv --set cluster.nic_gbps=100 --json"},
          .flags = {{"flows", "FILE", "A CSV file with the header src,dst,bytes,start_us; src and dst are ranks"},
                    {"exact", "", "Solve for every start and finish, however many flows contend; slow"}},
          .run = run_traffic};
}

}  // namespace hopcast::tools
