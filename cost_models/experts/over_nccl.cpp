// The back ends that are NCCL's collectives.
#include <algorithm>

#include "hopcast/cost_models/collectives/algorithms.hpp"
#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"
#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/cost_models/experts/chunks.hpp"

namespace hopcast::cost_models {
namespace {

struct Wired {
  AlgorithmGraph graph;
  DestinationPaths paths;  // for a byte of its volume
};

struct Chosen {
  const Wired& wired;
  Timing timing;
};

Chosen as_nccl_chooses(const ExpertGroup& group, CollectiveOp op, sim::Bytes size) {
  const Choice choice = group.platform().library().tuner(group.platform(), group.comm())->choose(op, size);
  const auto& wired = group.remember<Wired>(std::string(name_of(op)).append(name_of(choice.algorithm)), [&] {
    Wired made = {wire(group.platform(), group.comm(), op, choice.algorithm)};
    made.paths.begin_destination();
    for (const Connection& connection : std::exchange(made.graph.connections, {}))
      made.paths.add(connection.conduit.path, connection.share);
    return made;
  });
  return {wired, time_collective(group.platform(), group.comm(), wired.graph, op, choice, size)};
}

Path nccl_path(const ExpertGroup& group, int from, int to) {
  return connect_peers(group.platform(), group.domain(from), group.rank(from), group.rank(to), group.rank(from)).path;
}

// The busiest rank's channels are as busy as in an even all-to-all of its size.
Timing all_to_all_timing(const ExpertGroup& group, const std::vector<double>& bytes) {
  return as_nccl_chooses(group, CollectiveOp::all_to_all, sim::Bytes(std::ranges::max(bytes) * group.size())).timing;
}

AggregateFlow paced_by(const Timing& timing) {
  return {.setup = timing.latency,
          .least_seconds = timing.volume.count() / timing.cap,
          .held_by = timing.capped_by,
          .sms = timing.choice.channels};
}

}  // namespace

AggregateFlow all_to_all_flow(const ExpertGroup& group, const ExchangeRequest& request) {
  const std::vector<double> bytes = request.bytes(request.to_rank);
  const Timing timing = all_to_all_timing(group, bytes);
  const DestinationPaths& paths =
      group.direct_paths("nccl", request.phase, [&](int from, int to) { return nccl_path(group, from, to); });
  AggregateFlow flow = paced_by(timing);
  flow.handshake = as_nccl_chooses(group, CollectiveOp::all_to_all, sim::Bytes(8.0 * group.size())).timing.alone +
                   sim::microseconds(group.machine().profile().get("experts.counts_us"));
  flow.tally.loads = paths.loads(bytes, 1 / inflation(timing.choice.protocol));
  for (const double size : bytes) flow.tally.messages[sim::Bytes(size)] += group.size() - 1;
  return flow;
}

ChunkedExchange all_to_all_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow) {
  const std::vector<double> bytes = request.bytes(request.to_rank);
  const Timing timing = all_to_all_timing(group, bytes);
  ChunkedExchange exchange = {.before = flow.setup};
  for_each_pair(group, request.phase, [&](const RankPair& pair) {
    exchange.add({.loads = nccl_path(group, pair.from, pair.to).loads,
                  .bytes = bytes[pair.holder] * inflation(timing.choice.protocol),
                  .chunks = bytes[pair.holder] / timing.chunk.count(),
                  .worker = pair.holder});
  });
  return exchange;
}

AggregateFlow all_gather_flow(const ExpertGroup& group, const ExchangeRequest& request) {
  const sim::Bytes shard = request.token * request.tokens;
  const auto [wired, timing] = as_nccl_chooses(
      group, request.phase == traces::kDispatch ? CollectiveOp::all_gather : CollectiveOp::reduce_scatter,
      shard * group.size());
  const double flags = inflation(timing.choice.protocol);
  AggregateFlow flow = paced_by(timing);
  flow.tally = {wired.paths.loads(std::array{timing.volume.count() / flags}, 1 / flags),
                {{shard, group.size() * (group.size() - 1)}}};
  return flow;
}

}  // namespace hopcast::cost_models
