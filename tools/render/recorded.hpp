// A recording as `trace`, `simulate` and `compare` tell of it.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/traces/recorded/summary.hpp"

namespace hopcast::tools {

// Of a table of messages.
inline constexpr std::size_t kMostMessageRows = 12;

// "Trace    rank0.json: PyTorch profiler; 1 of 2 ranks on NVIDIA A100; 3 steps"
std::string trace_line(const traces::Recording& recording);

// With a blank line before it. Empty if the recording is no capture, or assumed nothing.
std::string assumption_list(const traces::Recording& recording);

// The figures of one step. Those that the recording cannot give are null.
Json times_json(const traces::RankTimes& times, std::optional<sim::Duration> step);
Json recorded_times_json(const traces::Recording& recording, const traces::RankTimes& times);

// `share` turns a count over all steps and ranks into one GPU's in one step.
Json message_json(const traces::MessageKind& kind, const traces::MessageTimes& times, double share);

// "5", "0.33"
std::string calls_text(double calls);
// "-" for none.
std::string seconds_text(double seconds);

}  // namespace hopcast::tools
