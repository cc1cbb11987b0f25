// How popular each expert is, which rank holds it, and how many tokens it keeps.
//
// Loads are expectations per token, the same for every sending rank, so they hold for any batch.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "hopcast/input/object.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

enum class Skew { balanced, zipf, hot_rank, measured, learned };
inline constexpr std::array<std::string_view, 5> kSkewNames = {"balanced", "zipf", "hot-rank", "measured", "learned"};
constexpr std::string_view name_of(Skew value) { return kSkewNames[static_cast<int>(value)]; }

struct Fanout;
class Routing;

// What has been sampled of one routing, which a whole search shares. A copy starts empty.
struct FanoutMemo {
  using Key = std::tuple<std::array<int, 5>, std::vector<int>, double>;

  FanoutMemo() = default;
  FanoutMemo(const FanoutMemo& /*other*/) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): forgetting is always safe
  FanoutMemo& operator=(const FanoutMemo& /*other*/) {
    fanouts.clear();
    last_sample = {};
    learned.clear();
    return *this;
  }

  std::mutex mutex;
  std::map<Key, std::shared_ptr<const Fanout>> fanouts;
  // The waves of a layer are counted on one sample of tokens. Its key has no wave.
  std::pair<Key, std::shared_ptr<const Routing>> last_sample;
  // The chances of a learned skew, by the experts, top_k, ep and seed. A sample is drawn while `mutex` is held.
  std::mutex learned_mutex;
  std::map<std::array<int, 4>, std::vector<double>> learned;
};

struct RoutingSpec {
  Skew skew = Skew::balanced;
  double zipf = 1;                          // the exponent
  double hot_share = 0;                     // of all (token, expert) pairs, which rank 0 takes
  std::string expert_load;                  // the file
  std::vector<std::vector<double>> counts;  // from it, by layer and expert
  int load_layer = -1;                      // or the most typical
  int seed = 0;

  int redundant_experts = 0;
  bool even_placement = false;  // experts are dealt out by load rather than in order
  double capacity_factor = 0;   // zero for no limit
  bool pad_to_capacity = false;
  mutable FanoutMemo memo;
};

// From a job or the flags of `moe`. Reads the file of measured counts, if there is one.
RoutingSpec read_routing(const input::Object& keys);
// Throws input::Error, naming the key, if such routing cannot be had on `ep` ranks.
void check_routing(const RoutingSpec& spec, const Experts& experts, int ep, const input::Object& keys);

// One copy of an expert.
struct Slot {
  int expert = 0;
  double routed = 0;  // the chance that a token picks it
  double kept = 0;    // and is not dropped
  double rows = 0;    // what it computes for each token sent by any rank, with padding
};

struct Placement {
  std::vector<std::vector<Slot>> ranks;
  int load_layer = -1;  // of measured counts
  double dropped = 0;   // shares of the (token, expert) pairs
  double padded = 0;

  double rows_on(int rank) const;
  int busiest_rank() const;
  // The busiest rank's rows over the mean.
  double imbalance() const;
};

// `tokens` are those of one rank, on which its share of each expert's capacity is counted.
Placement place_experts(const RoutingSpec& spec, const Experts& experts, int ep, double tokens);

}  // namespace hopcast::traces
