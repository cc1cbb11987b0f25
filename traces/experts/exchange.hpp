// The software that takes tokens to their experts and back. docs/models/experts.md describes each back end.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "hopcast/input/object.hpp"
#include "hopcast/traces/experts/placement.hpp"
#include "hopcast/traces/job/key.hpp"

namespace hopcast::traces {

enum class Backend { all_to_all, all_gather, deepep, deepep_low_latency, aggregated, thunderep };
inline constexpr std::array<std::string_view, 6> kBackendNames = {"all-to-all",         "all-gather", "deepep",
                                                                  "deepep-low-latency", "aggregated", "thunderep"};
constexpr std::string_view name_of(Backend value) { return kBackendNames[static_cast<int>(value)]; }
// Sends every token to every rank, whatever its routing.
constexpr bool is_broadcast(Backend backend) { return backend == Backend::all_gather || backend == Backend::thunderep; }
constexpr bool is_deepep(Backend backend) {
  return backend == Backend::deepep || backend == Backend::deepep_low_latency;
}

// A kernel first copies the tokens into a buffer for each destination.
constexpr bool sends_from_buffers(Backend backend) {
  return backend == Backend::all_to_all || backend == Backend::aggregated;
}
// In waves, DeepEP's exchanges and the experts are one kernel.
constexpr bool fuses_with_experts(Backend backend, int waves) { return backend == Backend::deepep && waves > 1; }

enum class Payload { bf16, fp16, fp8, int8 };
inline constexpr std::array<std::string_view, 4> kPayloadNames = {"bf16", "fp16", "fp8", "int8"};
constexpr std::string_view name_of(Payload value) { return kPayloadNames[static_cast<int>(value)]; }

constexpr bool is_narrow(Payload payload) { return payload == Payload::fp8 || payload == Payload::int8; }

enum class CopyPath { automatic, p2p, host_bounce };
inline constexpr std::array<std::string_view, 3> kCopyPathNames = {"auto", "p2p", "host-bounce"};
constexpr std::string_view name_of(CopyPath value) { return kCopyPathNames[static_cast<int>(value)]; }

enum Phase { kDispatch, kCombine };
inline constexpr std::array<std::string_view, 2> kPhaseNames = {"dispatch", "combine"};
template <class T>
using ByPhase = std::array<T, kPhaseNames.size()>;

// A buffer leaves at whichever of these it reaches first. Zero is no limit.
struct Flush {
  sim::Bytes bytes;
  int tokens = 0;
  sim::Duration wait;  // of its first token

  auto operator<=>(const Flush&) const = default;
};

inline constexpr int kUsualDeepEpSms = 20;

struct ExchangeSpec {
  Backend backend = Backend::all_to_all;
  ByPhase<Payload> payload = {};
  int sms = 0;  // of deepep; zero for as many as keep up with the links

  // Of the aggregated back end.
  ByPhase<Flush> flush = {};
  CopyPath path = CopyPath::automatic;
  int concurrency = 4;  // copies that a GPU has under way, in each phase
  bool phase_lock = false;
  bool adaptive = false;
  double route_cache = 0;  // its hit rate

  auto operator<=>(const ExchangeSpec&) const = default;
};

// The keys of RoutingSpec and ExchangeSpec, but for the back end. A job and `moe` share them.
std::vector<Key> routing_keys();
std::vector<Key> exchange_keys();

ExchangeSpec read_exchange(const input::Object& keys, Backend backend, Payload dispatch_by_default);

// Adds the keys that read back as the same routing or exchange.
void write_keys(nlohmann::ordered_json& json, const RoutingSpec& routing);
void write_keys(nlohmann::ordered_json& json, const ExchangeSpec& exchange);

// One token as it travels, with its scales and what the back end tells the receiver of its routing.
sim::Bytes token_bytes(const ExchangeSpec& exchange, Phase phase, int hidden, int top_k);

}  // namespace hopcast::traces
