#include "hopcast/traces/experts/exchange.hpp"

#include <cmath>

#include <nlohmann/json.hpp>

namespace hopcast::traces {
namespace {

constexpr ByPhase<std::string_view> kFlushPrefixes = {"aggregate_", "combine_aggregate_"};

Flush read_flush(const input::Object& keys, Phase phase, const Flush& otherwise) {
  const std::string prefix(kFlushPrefixes[phase]);
  // A size in either unit replaces both of the default's.
  const bool has_size = keys.has(prefix + "bytes") || keys.has(prefix + "tokens");
  return {keys.size(prefix + "bytes", {0, 1e12}, has_size ? sim::Bytes() : otherwise.bytes),
          keys.count(prefix + "tokens", {0, 1e9}, has_size ? 0 : otherwise.tokens),
          sim::microseconds(keys.number(prefix + "us", {0, 1e9}, otherwise.wait.microseconds()))};
}

}  // namespace

std::vector<Key> routing_keys() {
  return {
      {"routing", "NAME", "balanced, zipf, hot-rank or measured"},
      {"zipf", "X", "Exponent of the experts' popularity (1)"},
      {"hot_share", "X", "Share of the load that one rank takes, such as 0.3"},
      {"expert_load", "FILE", "Measured counts: JSON whose logical_count is layers x experts"},
      {"load_layer", "N", "The layer of that file to use (the most typical)"},
      {"seed", "N", "Seed of whatever is random (0)"},
      {"redundant_experts", "N", "Extra copies of the busiest experts, placed to even the load"},
      {"even_placement", "BOOL", "Deal the experts out by load, not in order"},
      {"capacity_factor", "X", "An expert drops what exceeds this multiple of the mean load"},
      {"pad_to_capacity", "BOOL", "And is padded up to it"},
  };
}

std::vector<Key> exchange_keys() {
  return {
      {"dispatch_dtype", "NAME", "bf16, fp16, fp8 or int8"},
      {"combine_dtype", "NAME", "The same for the way back (bf16)"},
      {"sms", "N", "deepep: SMs that it takes (20, or what the links need)"},
      {"aggregate_bytes", "SIZE", "aggregated: flush a buffer at this size (1MiB)"},
      {"aggregate_tokens", "N", "aggregated: or at this many tokens"},
      {"aggregate_us", "X", "aggregated: or once its first token has waited this long"},
      {"combine_aggregate_bytes", "SIZE", "aggregated: the same for combine, if it differs"},
      {"combine_aggregate_tokens", "N", "aggregated: likewise"},
      {"combine_aggregate_us", "X", "aggregated: likewise"},
      {"path", "NAME", "aggregated: auto (P2P, or else the host), p2p or host-bounce"},
      {"concurrency", "N", "aggregated: copies that a GPU has under way (4)"},
      {"phase_lock", "BOOL", "aggregated: no combine copy starts until dispatch is over"},
      {"adaptive", "BOOL", "aggregated: a busier destination gets a larger threshold"},
      {"route_cache", "X", "aggregated: hit rate of the cache of routes, 0 to 1 (0)"},
  };
}

ExchangeSpec read_exchange(const input::Object& keys, Backend backend, Payload dispatch_by_default) {
  const Flush dispatch = read_flush(keys, kDispatch, {keys.has("aggregate_us") ? sim::Bytes() : sim::mebibytes(1)});
  return {.backend = backend,
          .payload = {keys.choice<Payload>("dispatch_dtype", kPayloadNames, dispatch_by_default),
                      keys.choice<Payload>("combine_dtype", kPayloadNames, Payload::bf16)},
          .sms = keys.count("sms", {2, 4096}, 0),
          .flush = {dispatch, read_flush(keys, kCombine, dispatch)},
          .path = keys.choice<CopyPath>("path", kCopyPathNames, CopyPath::automatic),
          .concurrency = keys.count("concurrency", {1, 256}, 4),
          .phase_lock = keys.flag("phase_lock", false),
          .adaptive = keys.flag("adaptive", false),
          .route_cache = keys.number("route_cache", {0, 1}, 0)};
}

void write_keys(nlohmann::ordered_json& json, const RoutingSpec& routing) {
  json["routing"] = name_of(routing.skew);
  if (routing.skew == Skew::zipf) json["zipf"] = routing.zipf;
  if (routing.skew == Skew::hot_rank) json["hot_share"] = routing.hot_share;
  if (routing.skew == Skew::measured) json["expert_load"] = routing.expert_load;
  if (routing.load_layer >= 0) json["load_layer"] = routing.load_layer;
  if (routing.seed > 0) json["seed"] = routing.seed;
  if (routing.redundant_experts > 0) json["redundant_experts"] = routing.redundant_experts;
  if (routing.even_placement) json["even_placement"] = true;
  if (routing.capacity_factor > 0) json["capacity_factor"] = routing.capacity_factor;
  if (routing.pad_to_capacity) json["pad_to_capacity"] = true;
}

void write_keys(nlohmann::ordered_json& json, const ExchangeSpec& exchange) {
  json["dispatch_dtype"] = name_of(exchange.payload[kDispatch]);
  json["combine_dtype"] = name_of(exchange.payload[kCombine]);
  if (exchange.backend == Backend::deepep && exchange.sms > 0) json["sms"] = exchange.sms;
  if (exchange.backend != Backend::aggregated) return;
  for (const Phase phase : {kDispatch, kCombine}) {
    const Flush& flush = exchange.flush[phase];
    const Flush& first = exchange.flush[kDispatch];
    if (phase == kCombine && flush == first) continue;
    const std::string prefix(kFlushPrefixes[phase]);
    if (flush.bytes > sim::Bytes() || flush.tokens == 0) json[prefix + "bytes"] = std::llround(flush.bytes.count());
    if (flush.tokens > 0) json[prefix + "tokens"] = flush.tokens;
    if (flush.wait > sim::Duration() || flush.wait != first.wait) json[prefix + "us"] = flush.wait.microseconds();
  }
  json["path"] = name_of(exchange.path);
  json["concurrency"] = exchange.concurrency;
  if (exchange.phase_lock) json["phase_lock"] = true;
  if (exchange.adaptive) json["adaptive"] = true;
  if (exchange.route_cache > 0) json["route_cache"] = exchange.route_cache;
}

sim::Bytes token_bytes(const ExchangeSpec& exchange, Phase phase, int hidden, int top_k) {
  // Eight-bit payloads have a 32-bit scale for every 128 elements.
  const double data = is_narrow(exchange.payload[phase]) ? hidden + 4 * std::ceil(hidden / 128.0) : 2.0 * hidden;
  if (phase == kCombine || exchange.backend == Backend::all_to_all) return sim::Bytes(data);
  // A copy for one expert has a header; any other carries an index and a weight for each of the token's experts.
  return sim::Bytes(data + (exchange.backend == Backend::deepep_low_latency ? 16 : 8 * top_k));
}

}  // namespace hopcast::traces
