#include "hopcast/serving/simulation/bottleneck.hpp"

#include <algorithm>
#include <map>

#include "hopcast/serving/simulation/scheduler.hpp"

namespace hopcast::serving {
namespace {

// A limit, and the pool that has it.
using Cause = std::pair<Limit, int>;
// Of the mean request.
using Waits = std::map<Cause, sim::Duration>;

// A prefill instance's batch is only its prompts, so a full one is no fault of the limit.
Limit limit_behind(Holdup holdup, Role role) {
  if (holdup == kCacheHoldup) return Limit::kv_cache;
  return holdup == kBatchHoldup && role != Role::prefill ? Limit::max_batch : Limit::prefill;
}

Waits waits_at(const Outcome& outcome, const Deployment& deployment, int pool) {
  Waits waits;
  for (const Holdup holdup : {kCacheHoldup, kBatchHoldup, kTokensHoldup}) {
    const Cause cause = {limit_behind(holdup, deployment.pools[pool].role), pool};
    waits[cause] += sim::seconds(outcome.pools[pool].waited[holdup] / outcome.requests);
  }
  return waits;
}

Waits::value_type longest_wait(const Waits& waits) {
  return *std::ranges::max_element(waits, {}, &Waits::value_type::second);
}

// Under disaggregation a request holds a pool's room while its cache is on its way, and at the pool that it enters
// first, also while it waits at the other. Empty unless one of those is why the room is full.
std::optional<Cause> cause_of_full_room(const Outcome& outcome, const Deployment& deployment, int pool) {
  if (!deployment.is_disaggregated()) return std::nullopt;
  // By Little's law. A rank sends one cache at a time, so more than one for each means that they queue.
  const double under_way = outcome.requests_per_s * outcome.kv_transfer.seconds();
  const int senders = deployment.pools[0].replicas * deployment.pools[0].layout.attention_dp;
  if (under_way > senders) return Cause(Limit::kv_transfer, 1);

  const bool decodes = deployment.pools[pool].role == Role::decode;
  if (decodes != rules_of(deployment.engine).decode_reserves_first) return std::nullopt;
  const sim::Duration prefill = outcome.ttft.mean - outcome.queueing - outcome.kv_transfer - outcome.front_end;
  const sim::Duration worked_on = decodes ? outcome.end_to_end.mean - outcome.ttft.mean : prefill;
  const auto [cause, wait] = longest_wait(waits_at(outcome, deployment, 1 - pool));
  return wait > worked_on ? std::optional(cause) : std::nullopt;
}

}  // namespace

Bottleneck bottleneck_of(const Outcome& outcome, const Deployment& deployment) {
  constexpr double kNotableWait = 0.1;  // of a request's whole time
  const int last_pool = static_cast<int>(deployment.pools.size()) - 1;
  Waits waits = {{{Limit::kv_transfer, last_pool}, outcome.kv_transfer}, {{Limit::front_end, 0}, outcome.front_end}};
  for (int pool = 0; pool <= last_pool; ++pool) {
    for (const auto& [cause, wait] : waits_at(outcome, deployment, pool)) {
      const bool is_for_room = cause.first != Limit::prefill;
      waits[is_for_room ? cause_of_full_room(outcome, deployment, pool).value_or(cause) : cause] += wait;
    }
  }
  const auto [cause, wait] = longest_wait(waits);
  Bottleneck found = {cause.first, cause.second, wait};
  // A queue that grows is the fault however short it still is.
  const sim::Duration least = outcome.is_overloaded ? sim::Duration() : outcome.end_to_end.mean * kNotableWait;
  if (wait <= least) found = {Limit::step_time, outcome.ttft.mean > outcome.end_to_end.mean * 0.5 ? 0 : last_pool};
  const PartSeconds& parts = outcome.pools[found.pool].parts;
  found.part = static_cast<StepPart>(std::ranges::max_element(parts) - parts.begin());
  return found;
}

}  // namespace hopcast::serving
