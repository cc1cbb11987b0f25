// A step's time by cause.
#pragma once

#include <array>
#include <map>
#include <string_view>

#include "hopcast/planner/replay/replay.hpp"

namespace hopcast::planner {

// `bubble` is waiting for other ranks. A recorded step has `transfer` in place of each kind of traffic, and `idle` in
// place of `host`.
enum class StepPart { compute, tp, pp, dp, cp, ep, offload, input, bubble, host, transfer, idle };
inline constexpr std::array<std::string_view, 12> kStepPartNames = {
    "compute", "tp", "pp", "dp", "cp", "ep", "offload", "input", "bubble", "host", "transfer", "idle"};
constexpr std::string_view name_of(StepPart value) { return kStepPartNames[static_cast<int>(value)]; }

using Breakdown = std::map<StepPart, sim::Duration>;

Breakdown breakdown_of(const TimeSplit& split);

}  // namespace hopcast::planner
