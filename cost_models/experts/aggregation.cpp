#include "hopcast/cost_models/experts/aggregation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/cost_models/experts/chunks.hpp"

namespace hopcast::cost_models {
namespace {

// A lone copy takes fixed + bytes x per_byte. Means over a destination's senders, in seconds.
struct CopyCost {
  double legs = 0;
  double fixed = 0;
  double per_byte = 0;
  double slowest_per_byte = 0;  // of its legs
  // Of the slowest leg whose engine takes copies in turn.
  double turn_fixed = 0;
  double turn_per_byte = 0;
};

struct CopyPaths {
  DestinationPaths paths;
  std::vector<CopyCost> costs;
};

CopyPaths find_copy_paths(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                          const ExchangeRequest& request) {
  const double wait = 1e-6 * group.machine().profile().get("copy.wait_us");
  const double weight = 1.0 / (group.size() - 1);
  CopyPaths made;
  for (int holder = 0; holder < group.size(); ++holder) {
    made.paths.begin_destination();
    CopyCost& cost = made.costs.emplace_back(CopyCost{.fixed = wait});
    for (int owner = 0; owner < group.size(); ++owner) {
      if (owner == holder) continue;
      const bool outward = request.phase == traces::kDispatch;
      double slowest = 0;
      double turn_fixed = 0;
      double turn_per_byte = 0;
      for (const Leg& leg :
           legs_between(group, exchange, outward ? owner : holder, outward ? holder : owner, request.token)) {
        made.paths.add(leg.path);
        const double per_byte = seconds_per_byte(group.machine(), leg.path);
        cost.legs += weight;
        cost.fixed += weight * (leg.setup + leg.path.latency).seconds();
        cost.per_byte += weight * per_byte;
        slowest = std::max(slowest, per_byte);
        if (!leg.takes_turns) continue;
        turn_fixed = std::max(turn_fixed, (leg.setup + leg.path.latency).seconds());
        turn_per_byte = std::max(turn_per_byte, per_byte);
      }
      cost.turn_fixed += weight * turn_fixed;
      cost.turn_per_byte += weight * turn_per_byte;
      cost.slowest_per_byte += weight * slowest;
    }
  }
  return made;
}

}  // namespace

Buffering buffering(const traces::ExchangeSpec& exchange, const ExchangeRequest& request, int holder, double tokens,
                    sim::Duration packing) {
  const traces::Flush& flush = exchange.flush[request.phase];
  double full = flush.tokens > 0 ? flush.tokens : sim::kUnlimited;
  if (flush.bytes > sim::Bytes()) full = std::min(full, flush.bytes / request.token);
  // The batch that best trades the cost of each copy against waiting grows as the square root of the traffic.
  const double mean = std::reduce(request.to_rank.begin(), request.to_rank.end()) / request.to_rank.size();
  if (exchange.adaptive && request.to_rank[holder] > 0) full *= std::sqrt(request.to_rank[holder] / mean);
  full = std::max(1.0, std::ceil(std::min(full, tokens) - 1e-9));
  const double window =
      flush.wait > sim::Duration() && packing > sim::Duration() ? flush.wait / packing * tokens : sim::kUnlimited;
  return window < full - 1 ? Buffering{1 + std::floor(window), window} : Buffering{full, full - 1};
}

std::vector<Leg> legs_between(const ExpertGroup& group, const traces::ExchangeSpec& exchange, int from, int to,
                              sim::Bytes size) {
  constexpr std::array kPaths = {PathChoice::automatic, PathChoice::p2p, PathChoice::host_bounce};
  // The back end stages each flush in pinned memory of its own, and does not leave that to the driver.
  const CopyRequest flush = {.from = group.rank(from),
                             .to = group.rank(to),
                             .size = size,
                             .path = kPaths[static_cast<int>(exchange.path)],
                             .store_and_forward = true};
  return route_copy(group.machine(), flush).legs;
}

sim::Duration issue_time(const Profile& profile, const traces::ExchangeSpec& exchange, double legs) {
  return sim::microseconds(legs * profile.get("copy.issue_us") +
                           (1 - exchange.route_cache) * profile.get("experts.route_us"));
}

AggregateFlow aggregated_flow(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                              const ExchangeRequest& request) {
  const auto& [paths, costs] = group.remember<CopyPaths>(
      fmt::format("copies {} {} {}", name_of(exchange.path), traces::kPhaseNames[request.phase], request.token.count()),
      [&] { return find_copy_paths(group, exchange, request); });
  const std::vector<double> bytes = request.bytes(request.to_rank);
  const double peers = group.size() - 1;
  AggregateFlow flow = {.tally = {paths.loads(bytes)}};
  // The last copy's other legs follow the flow, and share their links as the rest did.
  const double on_shared_links = time_flow(group.machine(), flow).flowing.seconds();
  double on_own_links = 0;
  for (int holder = 0; holder < group.size(); ++holder)
    on_own_links = std::max(on_own_links, peers * bytes[holder] * costs[holder].slowest_per_byte);
  const double crowding = on_own_links > 0 ? std::max(1.0, on_shared_links / on_own_links) : 1;
  double issuing = 0;
  double in_slots = 0;
  double in_turns = 0;
  for (int holder = 0; holder < group.size(); ++holder) {
    const double tokens = request.tokens * request.to_rank[holder];
    if (tokens == 0) continue;
    const auto [batch, flush_after] = buffering(exchange, request, holder, tokens, request.packing);
    const double copies = tokens < 1 ? tokens : std::ceil(tokens / batch);
    const CopyCost& cost = costs[holder];
    const double issues = copies * issue_time(group.machine().profile(), exchange, cost.legs).seconds();
    const double slots = (issues + copies * cost.fixed + bytes[holder] * cost.per_byte) / exchange.concurrency;
    // In dispatch a rank sends to each holder but itself; in combine the busiest holder sends to all.
    const bool outward = request.phase == traces::kDispatch;
    issuing = outward ? issuing + issues * peers / group.size() : std::max(issuing, issues * peers);
    in_slots = outward ? in_slots + slots * peers / group.size() : std::max(in_slots, slots * peers);
    in_turns = std::max(in_turns, peers * (copies * cost.turn_fixed + bytes[holder] * cost.turn_per_byte));
    flow.start_share = std::min(flow.start_share, (1 + flush_after) / tokens);
    const double other_legs = crowding * bytes[holder] / copies * (cost.per_byte - cost.slowest_per_byte);
    flow.delay = std::max(flow.delay, sim::seconds(cost.fixed + other_legs));
    flow.tally.messages[sim::Bytes(bytes[holder] / copies)] += copies * peers;
  }
  flow.least_seconds = std::max({issuing, in_slots, in_turns});
  flow.held_by = issuing > in_slots ? "issuing copies" : "copies under way";
  if (in_turns > std::max(issuing, in_slots)) flow.held_by = "copy engines";
  return flow;
}

// Each flush is a chunk, which takes the legs of a copy in turn. The sender's host thread and slots set its pace.
ChunkedExchange aggregated_chunks(const ExpertGroup& group, const traces::ExchangeSpec& spec,
                                  const ExchangeRequest& request) {
  ChunkedExchange exchange = {.after = sim::microseconds(group.machine().profile().get("copy.wait_us"))};
  for_each_pair(group, request.phase, [&](const RankPair& pair) {
    const double tokens = request.tokens * request.to_rank[pair.holder];
    if (tokens == 0) return;
    const double flushes = tokens / buffering(spec, request, pair.holder, tokens, request.packing).batch;
    std::optional<int> earlier;
    for (const Leg& leg : legs_between(group, spec, pair.from, pair.to, request.token)) {
      const int next = exchange.add({.loads = leg.path.loads,
                                     .bytes = tokens * request.token.count(),
                                     .chunks = flushes,
                                     .latency = leg.setup + leg.path.latency,
                                     .worker = earlier ? std::nullopt : std::optional(pair.from)});
      if (earlier) exchange.feed(*earlier, next);
      earlier = next;
    }
  });
  return exchange;
}

}  // namespace hopcast::cost_models
