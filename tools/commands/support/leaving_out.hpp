// Finds input that changes nothing by asking again without it. No rule can tell a value that is modelled but is not the
// limit, as a faster link that NCCL does not take.
#pragma once

#include <optional>

#include "hopcast/planner/key_effects.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// The input with its defaults filled in. A key that leaves this as it is only spells out a default.
struct ResolvedInput {
  topology::Cluster cluster;
  std::optional<traces::Model> model;
  Json keys;  // of the job, or the command's own flags
};

// Past this, wiring the cluster alone is no longer quick.
inline constexpr int kMostQuickGpus = 512;

struct Examined {
  Answer answer;
  ResolvedInput input;
  planner::KeyEffects effects;  // as the rules have them
  bool is_quick = false;        // enough to be worked out once more for each key
};

// Runs `examine`, and warns of each key that has no effect, by a rule or by the answer without it.
Answer answer_and_warn(Request& request, Examined (*examine)(Request&));

}  // namespace hopcast::tools
