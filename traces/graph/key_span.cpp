#include "hopcast/traces/graph/key_span.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::traces {
namespace {

// The integral of min(position, limit) up to `end`.
double limited_sum(double end, double limit) {
  const double rising = std::min(end, limit);
  return rising * rising / 2 + (end - rising) * limit;
}

// The integral of the position within a chunk.
double chunked_sum(double end, double chunk) {
  const double rest = std::fmod(end, chunk);
  return (end - rest) * chunk / 2 + rest * rest / 2;
}

// The pairs of a query and a key among a sequence's first tokens.
double pairs_up_to(const KeySpan& span, double end) {
  double pairs = span.is_chunk ? chunked_sum(end, span.window) : limited_sum(end, span.window);
  if (span.reaches_far()) {
    const double farthest = span.top_k > 0 ? 1.0 * span.top_k * span.compression : end;
    pairs += limited_sum(end, farthest) / span.compression;
  }
  return pairs;
}

double distant_keys(const KeySpan& span, double tokens) { return span.reaches_far() ? tokens / span.compression : 0; }

double nearby_keys(const KeySpan& span, double tokens) { return std::min<double>(tokens, span.window); }

}  // namespace

double mean_keys(const KeySpan& span, const Sequences& sequences) {
  const double before = sequences.cached_tokens;
  if (!sequences.decodes())
    return (pairs_up_to(span, before + sequences.new_tokens) - pairs_up_to(span, before)) / sequences.new_tokens;
  // Requests lie anywhere within their chunks, so past the first they meet half of one on average.
  if (span.is_chunk && before > span.window) return span.window / 2.0;
  const double distant = distant_keys(span, before);
  return nearby_keys(span, before) + (span.top_k > 0 ? std::min<double>(distant, span.top_k) : distant);
}

double cached_keys(const KeySpan& span, double tokens) {
  return nearby_keys(span, tokens) + distant_keys(span, tokens);
}

}  // namespace hopcast::traces
