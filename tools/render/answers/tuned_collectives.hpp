// What `tune collective` says.
#pragma once

#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

struct TunedOperation {
  traces::CollectiveOp op = traces::CollectiveOp::all_reduce;
  std::vector<planner::TunedSize> sizes;
};

// `is_saved` says that the plugin's table has been written.
Answer tuned_collectives_answer(const cost_models::Platform& platform, const std::vector<TunedOperation>& tuned,
                                bool is_saved);

}  // namespace hopcast::tools
