// The sequences of one micro-batch, which may differ in length.
#pragma once

#include <vector>

namespace hopcast::traces {

// Sequences that are alike.
struct Sequences {
  double count = 1;
  double new_tokens = 0;     // of each, in this pass
  double cached_tokens = 0;  // that came before those
  bool are_drafts = false;   // the new tokens are the few that a speculative step verifies

  bool decodes() const { return (new_tokens == 1 || are_drafts) && cached_tokens > 0; }
};

struct Batch {
  std::vector<Sequences> groups;

  double sequences() const {
    double sum = 0;
    for (const Sequences& group : groups) sum += group.count;
    return sum;
  }
  double tokens() const {
    double sum = 0;
    for (const Sequences& group : groups) sum += group.count * group.new_tokens;
    return sum;
  }
};

}  // namespace hopcast::traces
