// `--incident`: a flaw that begins and ends during a run.
#pragma once

#include <set>

#include "hopcast/planner/balance.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/topology/incidents.hpp"

namespace hopcast::tools {

inline constexpr Flag kIncidentFlag = {
    "incident", "KEY=VALUE,...",
    "A flaw that comes and goes: gpu or link, speed, start_s, for_s, every_s and times; may be given again"};

std::vector<topology::Incident> read_incidents(const Request& request, const topology::Cluster& cluster);

// Simulates the step that `course` settled whole, with the incidents and without them.
void add_step_with_incidents(Answer& answer, Request& request, const std::vector<topology::Incident>& incidents,
                             const planner::Scenario& scenario, const cost_models::Platform& platform,
                             const planner::ResolvedJob& course);

// Of those that begin only after the run has ended, or whose link it does not use.
void warn_of_idle_incidents(Request& request, const std::vector<topology::Incident>& incidents, sim::Duration end,
                            const std::set<topology::WireId>& used);

}  // namespace hopcast::tools
