// Finds each message's counterparts on the other ranks.
#pragma once

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

// Puts the ranks in order, and sets `agreed` and `late` of each activity, `origin` of each rank, and `conflict`.
void match_ranks(Recording& recording);

}  // namespace hopcast::traces
