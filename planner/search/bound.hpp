// A step time that no replay of a trace can beat, at a small part of a replay's cost.
//
// It follows the first rank of each program through its calls, with every link to itself and no peer ever late for
// a collective. A layer is timed once and then counted.
#pragma once

#include <map>
#include <vector>

#include "hopcast/planner/replay/priced_group.hpp"

namespace hopcast::planner {

// Remembers the groups that it has priced, so it is best given the traces of one layout. Refers to `nccl`.
class LowerBound {
 public:
  explicit LowerBound(const cost_models::Nccl& nccl) : nccl_(nccl) {}

  // Without the host, launches cost nothing.
  sim::Duration of(const traces::Trace& trace, bool with_host = true);

  using Groups = std::map<std::vector<traces::Rank>, PricedGroup>;

 private:
  const cost_models::Nccl& nccl_;
  Groups groups_;
};

}  // namespace hopcast::planner
