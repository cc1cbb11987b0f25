// What `tune transfer` says.
#pragma once

#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

Answer tuned_copy_answer(const topology::Cluster& cluster, const planner::CopyTuning& tuning);

}  // namespace hopcast::tools
