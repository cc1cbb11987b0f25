// What `trace` says.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/traces/recorded/summary.hpp"

namespace hopcast::tools {

Answer recording_answer(const traces::Recording& recording, const traces::Summary& summary);

}  // namespace hopcast::tools
