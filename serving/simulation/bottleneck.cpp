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

}  // namespace

Bottleneck bottleneck_of(const Outcome& outcome, const Deployment& deployment) {
  constexpr double kNotableWait = 0.1;  // of a request's whole time
  const int last_pool = static_cast<int>(deployment.pools.size()) - 1;
  std::vector<Bottleneck> waits = {{Limit::step_time, last_pool, outcome.end_to_end.mean * kNotableWait},
                                   {Limit::kv_transfer, last_pool, outcome.kv_transfer},
                                   {Limit::front_end, 0, outcome.front_end}};
  for (int pool = 0; pool <= last_pool; ++pool) {
    for (const Holdup holdup : {kCacheHoldup, kBatchHoldup, kTokensHoldup}) {
      waits.push_back({limit_behind(holdup, deployment.pools[pool].role), pool,
                       sim::seconds(outcome.pools[pool].waited[holdup] / outcome.requests)});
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
