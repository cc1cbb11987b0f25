#include "hopcast/cost_models/links/traffic.hpp"

#include <cmath>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/render/answers/flows.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using cost_models::TrafficFlow;

constexpr std::size_t kMostFlows = 5'000'000;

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

Examined examine_flows(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const std::vector<TrafficFlow> flows = read_flows(request.flags.text("flows"), cluster.gpu_count());
  const cost_models::TrafficResult result = simulate_traffic(
      machine, flows, {request.flags.flag("exact", false) ? 0 : sim::kUsualTolerance, request.progress});

  constexpr std::size_t kMostQuickFlows = 1000;
  return {traffic_answer(machine, flows, result),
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
