#include "hopcast/traces/experts/exchange.hpp"

#include <cmath>

#include "hopcast/traces/job/key_table.hpp"

namespace hopcast::traces {

ExchangeSpec read_exchange(const input::Object& keys, Backend backend, Payload dispatch_by_default) {
  ExchangeSpec exchange = {.backend = backend, .payload = {dispatch_by_default, Payload::bf16}};
  read_each_key(keys, exchange);
  auto& [dispatch, combine] = exchange.flush;
  if (!keys.has("aggregate_bytes") && !keys.has("aggregate_tokens") && !keys.has("aggregate_us"))
    dispatch.bytes = sim::mebibytes(1);
  // Combine follows dispatch. A size of its own, in either unit, replaces both of dispatch's.
  if (!keys.has("combine_aggregate_bytes") && !keys.has("combine_aggregate_tokens")) {
    combine.bytes = dispatch.bytes;
    combine.tokens = dispatch.tokens;
  }
  if (!keys.has("combine_aggregate_us")) combine.wait = dispatch.wait;
  return exchange;
}

sim::Bytes token_bytes(const ExchangeSpec& exchange, Phase phase, int hidden, int top_k) {
  // Eight-bit payloads have a 32-bit scale for every 128 elements.
  const double data = is_narrow(exchange.payload[phase]) ? hidden + 4 * std::ceil(hidden / 128.0) : 2.0 * hidden;
  if (phase == kCombine || exchange.backend == Backend::all_to_all) return sim::Bytes(data);
  // A copy for one expert has a header; any other carries an index and a weight for each of the token's experts.
  return sim::Bytes(data + (exchange.backend == Backend::deepep_low_latency ? 16 : 8 * top_k));
}

}  // namespace hopcast::traces
