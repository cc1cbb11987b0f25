// A job's parallel strategy in a few words.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::tools {

// "tp4 pp4x5 dp4 mb1 sp z1"
std::string strategy_name(const traces::Job& job, int gpus);

// A paragraph that explains the abbreviations in `shown`, and ends with `more`.
std::string strategy_legend(const std::string& shown, std::string_view more = "");

}  // namespace hopcast::tools
