// Where a replay's compute times come from: a capture's shapes, or a recording's own times.
#pragma once

#include "hopcast/planner/tracing/captured.hpp"
#include "hopcast/planner/tracing/rescaling.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// Its memory, and the share that was priced by bytes. These are also in a comparison's row.
Json captured_json(const planner::CapturedFigures& figures);
Json operators_json(const planner::CapturedFigures& figures);

std::string memory_sentence(const planner::CapturedFigures& figures);
std::string pricing_sentence(const planner::CapturedFigures& figures);
std::string operator_table(const planner::CapturedFigures& figures);

std::string rescaling_sentence(const planner::Rescaled& rescaled, const traces::Recording& recording);

}  // namespace hopcast::tools
