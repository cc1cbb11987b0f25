#include "hopcast/cost_models/links/traffic.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/incidents.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/render/answers/flows.hpp"
#include "hopcast/tools/render/answers/incidents.hpp"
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

std::vector<topology::Incident> read_link_incidents(const Request& request, const topology::Cluster& cluster) {
  std::vector<topology::Incident> incidents = read_incidents(request, cluster);
  if (std::ranges::any_of(incidents, [](const topology::Incident& incident) { return incident.gpu.has_value(); }))
    throw input::Error("--incident", "a slow GPU slows only compute, and flows have none; name a link");
  return incidents;
}

// By more than the share of their own times that the engine's windows allow.
std::size_t count_delayed(const std::vector<TrafficFlow>& flows, const cost_models::TrafficResult& usual,
                          const cost_models::TrafficResult& result) {
  std::size_t count = 0;
  for (std::size_t index = 0; index < flows.size(); ++index) {
    const sim::Duration delay = result.finishes[index] - usual.finishes[index];
    if (delay > (usual.finishes[index] - flows[index].start) * sim::kUsualTolerance) ++count;
  }
  return count;
}

Examined examine_flows(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const std::vector<TrafficFlow> flows = read_flows(request.flags.text("flows"), cluster.gpu_count());
  const std::vector<topology::Incident> incidents = read_link_incidents(request, cluster);
  const sim::ListOptions options = {request.flags.flag("exact", false) ? 0 : sim::kUsualTolerance, request.progress};
  const cost_models::TrafficResult result = simulate_traffic(machine, flows, options, speed_changes(incidents));
  Answer answer = traffic_answer(machine, flows, result);
  if (!incidents.empty()) {
    const cost_models::TrafficResult usual = simulate_traffic(machine, flows, options);
    const sim::Duration start = std::ranges::min(flows, {}, &TrafficFlow::start).start;
    add_flow_incidents(answer, {incidents, usual.end - start, result.end - start}, count_delayed(flows, usual, result));
    std::set<topology::WireId> used;
    for (const cost_models::ResourceLoad& load : result.loads) used.insert(load.resource);
    warn_of_idle_incidents(request, incidents, result.end, used);
  }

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
                    {"exact", "", "Solve for every start and finish, however many flows contend; slow"},
                    kIncidentFlag},
          .run = run_traffic,
          .repeats = {"incident"}};
}

}  // namespace hopcast::tools
