// Job keys that change nothing, given the others.
#pragma once

#include <string_view>

#include "hopcast/traces/job/job.hpp"

namespace hopcast::planner {

// What the key needs in order to have an effect, such as "tp over 1"; empty if it has one.
std::string_view what_key_lacks(std::string_view key, const traces::Model& model, const traces::Job& job, int gpus);

}  // namespace hopcast::planner
