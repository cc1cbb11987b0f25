#include "hopcast/tools/commands/support/incidents.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/core.h>

#include "hopcast/planner/replay/incidents.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/incidents.hpp"

namespace hopcast::tools {
namespace {

constexpr std::size_t kMostIncidents = 100;

input::Object keys_of_incident(const std::string& text) {
  const std::string where = "--incident " + input::printable(text);
  input::Object keys(where);
  std::istringstream pairs(text);
  for (std::string pair; std::getline(pairs >> std::ws, pair, ',');) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw input::Error(where, "expected KEY=VALUE pairs, as in link=node3/nic0,speed=0,start_s=1,for_s=0.5");
    const std::string key = pair.substr(0, equals);
    if (keys.has(key)) keys.fail(key, "this is given twice");
    keys = keys.with_text(key, pair.substr(equals + 1), fmt::format("{}: {}", where, input::printable(key)));
  }
  return keys;
}

}  // namespace

std::vector<topology::Incident> read_incidents(const Request& request, const topology::Cluster& cluster) {
  const auto given = request.repeated.find("incident");
  if (given == request.repeated.end()) return {};
  if (given->second.size() > kMostIncidents)
    throw input::Error("--incident", fmt::format("this may be given at most {} times", kMostIncidents));
  std::vector<topology::Incident> incidents;
  for (const std::string& text : given->second) incidents.push_back(read_incident(keys_of_incident(text), cluster));
  return incidents;
}

void add_step_with_incidents(Answer& answer, Request& request, const std::vector<topology::Incident>& incidents,
                             const planner::Scenario& scenario, const cost_models::Platform& platform,
                             const planner::ResolvedJob& course) {
  const traces::Trace trace =
      generate_trace(scenario.model, course.job, scenario.cluster.gpu_count(), course.arrangement);
  if (trace.staggered) {
    throw input::Error("--incident",
                       "this job's steps overlap, so none has a start to count from; use another --schedule, or with "
                       "--phase leave out --pp");
  }
  planner::Fidelity fidelity = read_fidelity(request.flags);
  if (fidelity == planner::Fidelity::folded) fidelity = planner::Fidelity::complete;
  std::set<topology::WireId> used;
  const planner::Observer observer = {.finished = [&](const planner::FinishedRun& run) {
    for (const auto& [link, count] : run.folding.links) used.insert(link);
  }};
  IncidentCost cost = {incidents};
  try {
    cost.with = replay(trace, platform, fidelity, speed_changes(incidents), &observer).time;
  } catch (const planner::TooLarge&) {
    throw input::Error("--incident",
                       "a step with incidents is simulated whole, and this one is over the limit of operations; use "
                       "fewer incidents, fewer nodes or a smaller global_batch, or a cluster without ECMP or flaws");
  }
  cost.without = replay(trace, platform, fidelity).time;
  add_step_incidents(answer, cost);
  warn_of_idle_incidents(request, incidents, cost.with, used);
}

void warn_of_idle_incidents(Request& request, const std::vector<topology::Incident>& incidents, sim::Duration end,
                            const std::set<topology::WireId>& used) {
  const auto is_used = [&](topology::WireId wire) { return used.contains(wire); };
  for (const topology::Incident& incident : incidents) {
    std::string cause;
    if (incident.start >= end)
      cause = fmt::format("it starts at {}, and the run ends at {}", to_string(incident.start), to_string(end));
    if (!incident.gpu && std::ranges::none_of(incident.wires, is_used)) cause = "the link carries nothing in this run";
    if (cause.empty()) continue;
    request.warnings.push_back(
        fmt::format("--incident on {} has no effect here: {}", input::printable(incident.subject), cause));
  }
}

}  // namespace hopcast::tools
