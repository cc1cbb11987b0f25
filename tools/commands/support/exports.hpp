// `--timeline` and `--chakra`.
#pragma once

#include "hopcast/planner/balance.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

std::vector<Flag> export_flags();

// Each writes the files that the flags ask for, if any.
void export_trace(Request& request, const traces::Trace& trace, const cost_models::Platform& platform);
void export_job(Request& request, const planner::Scenario& scenario, const cost_models::Platform& platform,
                const planner::ResolvedJob& resolved);

}  // namespace hopcast::tools
