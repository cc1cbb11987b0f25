#include "hopcast/traces/experts/routing.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "hopcast/sim/symmetry.hpp"

namespace hopcast::traces {
namespace {

constexpr int kSampleTokens = 8192;
constexpr int kRakingRounds = 6;

// The top 53 bits of a hash fill a double from 0 up to 1.
double uniform(std::uint64_t stream, std::uint64_t index) {
  return static_cast<double>(sim::blend(stream, index) >> 11) * 0x1p-53;
}

// Draws each token's slots in order of falling score. Its nodes are the first that it meets, up to the limit, which
// is how a router that ranks nodes by their best expert chooses.
class Sampler {
 public:
  Sampler(const std::vector<double>& weights, const std::vector<int>& node_of_slot, int node_limit)
      : weights_(weights), node_of_slot_(node_of_slot), node_limit_(node_limit), sums_(weights.size()) {
    std::partial_sum(weights.begin(), weights.end(), sums_.begin());
    for (std::size_t part = 0; part < kGuides; ++part) guides_[part] = slot_at(sums_, 1.0 * part / kGuides);
  }

  std::vector<int> draw(int tokens, int top_k) {
    std::vector<int> picks;
    for (int token = 0; token < tokens; ++token) {
      slots_.clear();
      nodes_.clear();
      for (int pick = 0; pick < top_k; ++pick) {
        slots_.push_back(next());
        if (std::ranges::count(nodes_, node_of_slot_[slots_.back()]) == 0)
          nodes_.push_back(node_of_slot_[slots_.back()]);
      }
      picks.insert(picks.end(), slots_.begin(), slots_.end());
    }
    return picks;
  }

 private:
  bool is_open(int slot) const {
    return std::ranges::count(slots_, slot) == 0 &&
           (static_cast<int>(nodes_.size()) < node_limit_ || std::ranges::count(nodes_, node_of_slot_[slot]) > 0);
  }

  // The slot in which a share of the total weight falls.
  static int slot_at(const std::vector<double>& sums, double share) {
    return static_cast<int>(std::upper_bound(sums.begin(), sums.end() - 1, share * sums.back()) - sums.begin());
  }

  // The same as slot_at(sums_, share), by Chen and Asau's guide table.
  int guided_slot_at(double share) const {
    const double weight = share * sums_.back();
    int slot = guides_[static_cast<std::size_t>(share * kGuides)];
    while (slot + 1 < std::ssize(sums_) && sums_[slot] <= weight) ++slot;
    return slot;
  }

  double next_share() { return uniform(0, ++draws_); }

  int next() {
    constexpr int kMostTries = 32;
    for (int tries = 0; tries < kMostTries; ++tries) {
      if (const int slot = guided_slot_at(next_share()); is_open(slot)) return slot;
    }
    std::vector<double> open(weights_.size());
    double sum = 0;
    for (std::size_t slot = 0; slot < open.size(); ++slot) open[slot] = sum += is_open(slot) ? weights_[slot] : 0;
    return slot_at(sum > 0 ? open : sums_, next_share());
  }

  static constexpr std::size_t kGuides = 1024;

  const std::vector<double>& weights_;
  const std::vector<int>& node_of_slot_;
  int node_limit_;
  std::vector<double> sums_;
  std::array<int, kGuides> guides_ = {};  // the slot at which each equal part of the total weight begins
  std::uint64_t draws_ = 0;
  std::vector<int> slots_;  // of the token in hand
  std::vector<int> nodes_;
};

// Counts, for each rank or node, the sample's picks there and the tokens that make them.
class Visits {
 public:
  explicit Visits(std::size_t places) : counts_(places) {}

  void add(int place, int token) {
    Count& count = counts_[place];
    ++count.picks;
    if (std::exchange(count.last_token, token) != token) ++count.tokens;
  }

  // The chance of a visit, given the exact mean number of picks. Places with equal means are alike, so they pool
  // their counts, and come out exactly equal.
  std::vector<double> chances(const std::vector<double>& picks) const {
    std::map<std::uint64_t, Count> pools;
    for (std::size_t place = 0; place < picks.size(); ++place) {
      pools[sim::fact(picks[place])].picks += counts_[place].picks;
      pools[sim::fact(picks[place])].tokens += counts_[place].tokens;
    }
    std::vector<double> result = picks;
    for (double& mean : result) {
      const Count& pool = pools[sim::fact(mean)];
      mean = std::min(1.0, pool.picks > 0 ? mean * pool.tokens / pool.picks : mean);
    }
    return result;
  }

 private:
  struct Count {
    double picks = 0;
    double tokens = 0;
    int last_token = -1;
  };
  std::vector<Count> counts_;
};

}  // namespace

double Wave::share_of(int slot, int slots) const {
  const int overlap = std::min((slot + 1) * count, (index + 1) * slots) - std::max(slot * count, index * slots);
  return std::max(0.0, static_cast<double>(overlap) / count);
}

Routing::Routing(Placement placement, const Experts& experts, std::vector<int> node_of_rank)
    : placement_(std::move(placement)),
      top_k_(experts.top_k),
      node_limit_(experts.node_limit > 0 ? experts.node_limit : experts.top_k),
      node_of_rank_(std::move(node_of_rank)) {
  std::vector<Pick> slots;
  std::vector<double> targets;
  std::vector<int> node_of_slot;
  for (int rank = 0; rank < static_cast<int>(placement_.ranks.size()); ++rank) {
    for (int slot = 0; slot < static_cast<int>(placement_.ranks[rank].size()); ++slot) {
      slots.push_back({rank, slot});
      targets.push_back(placement_.ranks[rank][slot].routed);
      node_of_slot.push_back(node_of_rank_[rank]);
    }
  }
  // Drawing without replacement flattens a skew, so the weights are raked until the sample has the wanted loads.
  std::vector<double> weights = targets;
  const bool is_skewed = std::ranges::max(targets) > std::ranges::min(targets) * (1 + 1e-9);
  for (int round = 0; round < kRakingRounds && is_skewed; ++round) {
    constexpr int kTokens = kSampleTokens / 4;
    constexpr double kPrior = 8;  // picks, which keep a rare expert's weight from following the noise
    std::vector<double> drawn(targets.size());
    for (const int slot : Sampler(weights, node_of_slot, node_limit_).draw(kTokens, top_k_)) ++drawn[slot];
    for (std::size_t slot = 0; slot < weights.size(); ++slot)
      weights[slot] *= (targets[slot] * kTokens + kPrior) / (drawn[slot] + kPrior);
  }
  for (const int slot : Sampler(weights, node_of_slot, node_limit_).draw(kSampleTokens, top_k_))
    picks_.push_back(slots[slot]);
}

Fanout Routing::fanout(Wave wave) const {
  const std::size_t ranks = placement_.ranks.size();
  Fanout result = {std::vector<double>(ranks), std::vector<double>(ranks)};
  std::vector<double> node_pairs(std::ranges::max(node_of_rank_) + 1);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const std::vector<Slot>& slots = placement_.ranks[rank];
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      result.rows[rank] += slots[slot].rows * wave.share_of(slot, slots.size());
      result.pairs[rank] += slots[slot].kept * wave.share_of(slot, slots.size());
    }
    node_pairs[node_of_rank_[rank]] += result.pairs[rank];
  }
  Visits to_ranks(ranks);
  Visits to_nodes(node_pairs.size());
  for (int index = 0; index < static_cast<int>(picks_.size()); ++index) {
    const auto [rank, slot] = picks_[index];
    const std::vector<Slot>& slots = placement_.ranks[rank];
    const int token = index / top_k_;
    const double position = (slot + (token + 0.5) / kSampleTokens) / slots.size();
    if (static_cast<int>(position * wave.count) != wave.index ||
        uniform(1, index) * slots[slot].routed > slots[slot].kept)
      continue;
    to_ranks.add(rank, token);
    to_nodes.add(node_of_rank_[rank], token);
  }
  result.to_rank = to_ranks.chances(result.pairs);
  result.to_node = to_nodes.chances(node_pairs);
  const double excess = std::max(1.0, std::reduce(result.to_node.begin(), result.to_node.end()) / node_limit_);
  for (double& chance : result.to_node) chance /= excess;
  return result;
}

}  // namespace hopcast::traces
