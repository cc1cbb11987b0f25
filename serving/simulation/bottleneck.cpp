#include "hopcast/serving/simulation/bottleneck.hpp"

#include <algorithm>

#include "hopcast/serving/simulation/scheduler.hpp"

namespace hopcast::serving {
namespace {

// A prefill instance's batch is only its prompts, so a full one is no fault of the limit.
Limit limit_behind(Holdup holdup, Role role) {
  if (holdup == kCacheHoldup) return Limit::kv_cache;
  return holdup == kBatchHoldup && role != Role::prefill ? Limit::max_batch : Limit::prefill;
}

sim::Duration mean_wait(const Outcome& outcome, int pool, Holdup holdup) {
  return sim::seconds(outcome.pools[pool].waited[holdup] / outcome.requests);
}

// Under disaggregation a request also holds room while its cache is on its way, and at the pool that it enters first
// while it waits at the other. If it does that for longer than the pool works on it, the room is not at fault.
bool is_room_held_idle(const Outcome& outcome, const Deployment& deployment, int pool) {
  if (!deployment.is_disaggregated()) return false;
  const bool decodes = deployment.pools[pool].role == Role::decode;
  sim::Duration idle = outcome.kv_transfer;
  if (decodes == rules_of(deployment.engine).decode_reserves_first) {
    for (const Holdup holdup : {kCacheHoldup, kBatchHoldup, kTokensHoldup})
      idle += mean_wait(outcome, 1 - pool, holdup);
  }
  const sim::Duration prefill = outcome.ttft.mean - outcome.queueing - outcome.kv_transfer - outcome.front_end;
  return idle > (decodes ? outcome.end_to_end.mean - outcome.ttft.mean : prefill);
}

}  // namespace

Bottleneck bottleneck_of(const Outcome& outcome, const Deployment& deployment) {
  constexpr double kNotableWait = 0.1;  // of a request's whole time
  const int last_pool = static_cast<int>(deployment.pools.size()) - 1;
  std::vector<Bottleneck> waits = {{Limit::step_time, last_pool, outcome.end_to_end.mean * kNotableWait},
                                   {Limit::kv_transfer, last_pool, outcome.kv_transfer},
                                   {Limit::front_end, 0, outcome.front_end}};
  for (int pool = 0; pool <= last_pool; ++pool) {
    for (const Holdup holdup : {kCacheHoldup, kBatchHoldup, kTokensHoldup}) {
      const Limit limit = limit_behind(holdup, deployment.pools[pool].role);
      if (limit == Limit::prefill || !is_room_held_idle(outcome, deployment, pool))
        waits.push_back({limit, pool, mean_wait(outcome, pool, holdup)});
    }
  }
  // A queue that grows is the fault however short it still is.
  if (outcome.is_overloaded) waits[0].wait = {};
  Bottleneck worst = std::ranges::max(waits, {}, &Bottleneck::wait);
  if (worst.limit == Limit::step_time) worst.wait = {};
  const PartSeconds& parts = outcome.pools[worst.pool].parts;
  worst.part = static_cast<StepPart>(std::ranges::max_element(parts) - parts.begin());
  return worst;
}

}  // namespace hopcast::serving
