// Which of the earlier tokens a query attends to.
#pragma once

#include "hopcast/traces/graph/batch.hpp"

namespace hopcast::traces {

// A query meets the keys in its window and, if there is no window or they are compressed, the distant ones too.
struct KeySpan {
  int window = 0;
  bool is_chunk = false;  // the window starts afresh every so many tokens, rather than sliding
  int compression = 1;    // tokens for each distant key
  int top_k = 0;          // the most distant keys that a query picks; zero for all

  bool reaches_far() const { return window == 0 || compression > 1; }
};

// The mean over the new tokens of such sequences.
double mean_keys(const KeySpan& span, const Sequences& sequences);

// The keys that a sequence of so many tokens must keep for its later ones.
double cached_keys(const KeySpan& span, double tokens);

}  // namespace hopcast::traces
