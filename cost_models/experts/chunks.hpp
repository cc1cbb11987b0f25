// An expert exchange as the chunks that its ranks send each other: what its steady flow is checked against.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "hopcast/cost_models/experts/expert_group.hpp"

namespace hopcast::cost_models {

// Equal chunks that take one path, one after another.
struct ChunkStream {
  std::vector<Load> loads;  // for each byte
  double bytes = 0;
  double chunks = 1;      // rounded up
  sim::Duration latency;  // from a chunk leaving until it can be passed on
  // The member whose SMs, channels or host thread move them. The busiest takes the flow's least_seconds over its share.
  std::optional<int> worker;
};

struct ChunkedExchange {
  sim::Duration before;  // the first chunk, apart from the handshake
  sim::Duration after;   // the last
  std::vector<ChunkStream> streams;
  std::vector<std::pair<int, int>> feeds;

  int add(ChunkStream stream) {
    streams.push_back(std::move(stream));
    return static_cast<int>(streams.size()) - 1;
  }
  // Each chunk of `later` waits for the same chunk of `earlier`, so the two must have equally many.
  void feed(int earlier, int later) { feeds.emplace_back(earlier, later); }
};

// Members of a group. The holder has the experts, so it receives in dispatch and sends in combine.
struct RankPair {
  int from = 0;
  int to = 0;
  int holder = 0;
};

template <class Visit>
void for_each_pair(const ExpertGroup& group, traces::Phase phase, const Visit& visit) {
  for (int from = 0; from < group.size(); ++from) {
    for (int to = 0; to < group.size(); ++to) {
      if (from != to) visit(RankPair{from, to, phase == traces::kDispatch ? to : from});
    }
  }
}

// `flow` is that of the same request. The all-gather back end has none, as it is a StepwiseCollective.
ChunkedExchange chunks_of(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                          const ExchangeRequest& request, const AggregateFlow& flow);

ChunkedExchange all_to_all_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow);
ChunkedExchange deepep_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow);
ChunkedExchange low_latency_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow);
ChunkedExchange thunderep_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow);
ChunkedExchange aggregated_chunks(const ExpertGroup& group, const traces::ExchangeSpec& spec,
                                  const ExchangeRequest& request);

}  // namespace hopcast::cost_models
