// Moves KV cache between instances, and to and from the host, over the paths that a copy would take.
#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "hopcast/serving/simulation/instance.hpp"

namespace hopcast::serving {

// The cache of one attention-DP rank. Without an instance it is the host memory of the other end.
struct CacheEnd {
  Instance* instance = nullptr;
  int rank = 0;

  auto operator<=>(const CacheEnd&) const = default;
};

// A rank sends one piece at a time, and fetches one from its host at a time.
class CacheMover {
 public:
  explicit CacheMover(const RunContext& run);

  // `bytes` are those of one tensor-parallel rank of the target, or of the source if the target is the host.
  void move(CacheEnd from, CacheEnd to, sim::Bytes bytes, sim::Callback done);

 private:
  struct Route {
    sim::DemandId demand = 0;
    sim::Duration latency;
    std::vector<sim::Use> shares;   // of each resource, that it takes alone
    std::vector<Instance*> rivals;  // whose steps use its wires
  };
  struct Piece {
    const Route* route = nullptr;
    sim::Bytes bytes;
    sim::Callback done;
  };
  using Queue = std::deque<Piece>;

  const Route& route(CacheEnd from, CacheEnd to);
  void start_first(Queue& queue);

  const RunContext& run_;
  double rate_share_;
  sim::Duration fixed_;
  std::map<std::pair<CacheEnd, CacheEnd>, Route> routes_;
  std::map<std::tuple<CacheEnd, bool, bool>, Queue> queues_;  // by a rank, and whether each end is the host
};

}  // namespace hopcast::serving
