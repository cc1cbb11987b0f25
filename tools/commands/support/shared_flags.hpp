// Flags that several commands take.
#pragma once

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::tools {

std::vector<Flag> fidelity_flags();

planner::Fidelity read_fidelity(const input::Object& flags);

std::vector<Flag> layer_flags();

inline constexpr Flag kStepFlag = {"step", "N", "Only this ProfilerStep of a PyTorch profiler trace"};

// From the request's files and --step. Its warnings move to the request.
traces::Recording load_recorded(Request& request);

// The user's own flags, and then the strategy's.
std::string simulate_line(const Request& request, const traces::Job& job);

}  // namespace hopcast::tools
