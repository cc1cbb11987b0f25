#include "hopcast/traces/experts/placement.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/sim/normal.hpp"
#include "hopcast/sim/symmetry.hpp"
#include "hopcast/traces/job/key_table.hpp"

namespace hopcast::traces {
namespace {

double total_of(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

// In order, the first ranks take the experts that are left over.
int first_expert(int rank, int experts, int ep) { return rank * (experts / ep) + std::min(rank, experts % ep); }

// The layer whose busiest rank, with the experts in order, is nearest to the mean over the layers.
int typical_layer(const std::vector<std::vector<double>>& counts, int ep) {
  std::vector<std::pair<double, int>> peaks;
  double sum = 0;
  for (int layer = 0; layer < static_cast<int>(counts.size()); ++layer) {
    const std::vector<double>& row = counts[layer];
    if (total_of(row) == 0) continue;
    double peak = 0;
    for (int rank = 0; rank < ep; ++rank) {
      peak = std::max(peak, std::reduce(row.begin() + first_expert(rank, row.size(), ep),
                                        row.begin() + first_expert(rank + 1, row.size(), ep)));
    }
    sum += peaks.emplace_back(peak / total_of(row), layer).first;
  }
  return std::ranges::min(peaks, {}, [&](const auto& peak) { return std::abs(peak.first - sum / peaks.size()); })
      .second;
}

// Evenly spaced quantiles of a normal distribution.
std::vector<double> normal_sample(int count, double deviation) {
  std::vector<double> sample(count);
  for (int place = 0; place < count; ++place) sample[place] = deviation * sim::normal_quantile((place + 0.5) / count);
  return sample;
}

// The Fisher-Yates shuffle, since std::shuffle differs between libraries.
void shuffle(std::vector<double>& values, std::uint64_t stream) {
  for (std::size_t left = values.size(); left > 1; --left)
    std::swap(values[left - 1], values[sim::blend(stream, left) % left]);
}

// A trained router's counts are close to log-normal, and neighbouring experts are alike. The deviations are those of
// the median layer of DeepSeek-V3 under SGLang, as a mean of prefill and decoding. The counts are at
// github.com/GeneratedRandomly/SGLang-reproduce, in attachment_ep_statistics.
// Several layers are drawn, since one draw says little of how the popular experts fall on the ranks.
std::vector<std::vector<double>> learned_counts(int experts, int seed) {
  constexpr int kRuns = 8;
  constexpr double kDeviationOfRuns = 0.39;
  constexpr double kDeviationWithinRun = 0.64;
  constexpr int kLayers = 9;
  std::vector<double> runs = normal_sample(kRuns, kDeviationOfRuns);
  // With one expert to a run or fewer, nothing varies within one.
  std::vector<double> own = normal_sample(experts, experts > kRuns ? kDeviationWithinRun : 0);
  std::vector<std::vector<double>> layers(kLayers, std::vector<double>(experts));
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    shuffle(runs, sim::blend(seed, 2 * layer));
    shuffle(own, sim::blend(seed, 2 * layer + 1));
    for (int expert = 0; expert < experts; ++expert)
      layers[layer][expert] = std::exp(runs[expert * kRuns / experts] + own[expert]);
  }
  return layers;
}

std::vector<double> popularity(const RoutingSpec& spec, int experts, int ep, int layer) {
  if (spec.skew == Skew::measured) return spec.counts[layer];
  if (spec.skew == Skew::learned) {
    const std::vector<std::vector<double>> layers = learned_counts(experts, spec.seed);
    return layers[typical_layer(layers, ep)];
  }
  std::vector<double> weights(experts, 1);
  if (spec.skew == Skew::hot_rank) {
    const int hot = first_expert(1, experts, ep);
    for (int expert = 0; expert < experts; ++expert)
      weights[expert] = expert < hot ? spec.hot_share / hot : (1 - spec.hot_share) / (experts - hot);
  }
  if (spec.skew == Skew::zipf) {
    std::vector<int> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int expert) { return sim::blend(spec.seed, expert); });
    for (int place = 0; place < experts; ++place) weights[order[place]] = std::pow(place + 1, -spec.zipf);
  }
  return weights;
}

// Chances that add up to top_k. A token picks an expert once at most, so what would pass 1 goes to the others.
std::vector<double> chances(std::vector<double> weights, int top_k) {
  const double floor = 1e-12 * total_of(weights);
  for (double& weight : weights) weight = std::max(weight, floor);
  std::vector<double> rising = weights;
  std::ranges::sort(rising);
  double scale = 0;
  for (int certain = 0; certain < top_k; ++certain) {
    scale = (top_k - certain) / std::accumulate(rising.begin(), rising.end() - certain, 0.0);
    if (scale * rising.end()[-1 - certain] <= 1) break;
  }
  for (double& weight : weights) weight = std::min(1.0, weight * scale);
  return weights;
}

std::vector<double> expert_chances(const RoutingSpec& spec, const Experts& experts, int ep, int layer) {
  const auto work_out = [&] { return chances(popularity(spec, experts.count, ep, layer), experts.top_k); };
  if (spec.skew != Skew::learned) return work_out();
  const std::scoped_lock lock(spec.memo.learned_mutex);
  std::vector<double>& known = spec.memo.learned[{experts.count, experts.top_k, ep, spec.seed}];
  if (known.empty()) known = work_out();
  return known;
}

// As DeepSeek's EPLB does: each spare copy goes to the expert with the most load for each copy, and then the copies go,
// heaviest first, to the lightest rank with room.
std::vector<std::vector<Slot>> deal_by_load(const std::vector<double>& loads, int redundant, int ep) {
  std::vector<int> copies(loads.size(), 1);
  for (int spare = 0; spare < redundant; ++spare) {
    std::size_t heaviest = 0;
    for (std::size_t expert = 1; expert < loads.size(); ++expert) {
      if (loads[expert] / copies[expert] > loads[heaviest] / copies[heaviest]) heaviest = expert;
    }
    ++copies[heaviest];
  }
  std::vector<Slot> slots;
  for (int expert = 0; expert < static_cast<int>(loads.size()); ++expert)
    slots.insert(slots.end(), copies[expert], {expert, loads[expert] / copies[expert]});
  std::ranges::stable_sort(slots, {}, [](const Slot& slot) { return -slot.routed; });

  const std::size_t room = (slots.size() + ep - 1) / ep;
  std::vector<std::vector<Slot>> ranks(ep);
  std::vector<double> held(ep);
  for (const Slot& slot : slots) {
    const auto lightest = std::ranges::min_element(held) - held.begin();
    ranks[lightest].push_back(slot);
    held[lightest] += ranks[lightest].size() == room ? HUGE_VAL : slot.routed;
  }
  return ranks;
}

// E[min(X, capacity)] for a binomial count X, by the normal approximation.
double mean_kept(double tokens, double chance, double capacity) {
  const double mean = tokens * chance;
  const double deviation = std::sqrt(mean * (1 - chance));
  if (deviation == 0 || capacity >= tokens) return std::min(mean, capacity);
  const double z = (capacity - mean) / deviation;
  const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return std::clamp(mean - deviation * (density - z * std::erfc(z / std::numbers::sqrt2) / 2), 0.0, mean);
}

}  // namespace

RoutingSpec read_routing(const input::Object& keys) {
  // By Skew: the key that implies it. A balanced skew and a learned one have none.
  constexpr std::array<std::string_view, 4> kOwnKeys = {"", "zipf", "hot_share", "expert_load"};
  RoutingSpec spec;
  for (std::size_t kind = 1; kind < kOwnKeys.size(); ++kind) {
    if (keys.has(kOwnKeys[kind]) && spec.skew == Skew::balanced) spec.skew = static_cast<Skew>(kind);
  }
  read_each_key(keys, spec);
  for (std::size_t kind = 1; kind < kOwnKeys.size(); ++kind) {
    if (!keys.has(kOwnKeys[kind]) || spec.skew == static_cast<Skew>(kind)) continue;
    keys.fail(kOwnKeys[kind], fmt::format("this is for routing '{}', but the routing is '{}'; keep one",
                                          kSkewNames[kind], name_of(spec.skew)));
  }
  if (spec.skew == Skew::hot_rank || spec.skew == Skew::measured) {
    const std::string_view own_key = kOwnKeys.at(static_cast<int>(spec.skew));
    if (!keys.has(own_key)) keys.fail(own_key, "this is required");
  }
  if (spec.skew == Skew::measured) {
    spec.counts = input::Object::load(spec.expert_load).rows("logical_count", {0, 1e18});
    spec.load_layer = keys.count("load_layer", {0, spec.counts.size() - 1.0}, -1);
  } else if (keys.has("load_layer")) {
    keys.fail("load_layer", "this picks a layer of expert_load, which is not given");
  }
  if (spec.redundant_experts > 0) spec.even_placement = true;
  if (spec.pad_to_capacity && spec.capacity_factor == 0)
    keys.fail("pad_to_capacity", "this needs a capacity_factor, such as 1.25");
  return spec;
}

void check_routing(const RoutingSpec& spec, const Experts& experts, int ep, const input::Object& keys) {
  if (ep > experts.count + spec.redundant_experts) {
    keys.fail("ep", fmt::format("{} experts cannot fill {} ranks; use at most {}, or add redundant_experts",
                                experts.count + spec.redundant_experts, ep, experts.count + spec.redundant_experts));
  }
  if (spec.skew == Skew::hot_rank) {
    const int hot = first_expert(1, experts.count, ep);
    const double most = std::min(1.0, static_cast<double>(hot) / experts.top_k);
    const double least = std::max(0.0, 1 - static_cast<double>(experts.count - hot) / experts.top_k);
    if (spec.hot_share > most || spec.hot_share < least) {
      keys.fail(
          "hot_share",
          fmt::format("a token picks {} different experts and the rank holds {}, so its share is from {:.3g} to {:.3g}",
                      experts.top_k, hot, least, most));
    }
  }
  if (spec.skew != Skew::measured) return;
  const std::string where = spec.expert_load + ": logical_count";
  for (const std::vector<double>& row : spec.counts) {
    if (static_cast<int>(row.size()) != experts.count)
      throw input::Error(where,
                         fmt::format("a layer has {} counts, but the model has {} experts", row.size(), experts.count));
  }
  const auto used = std::ranges::find_if(spec.counts, [](const auto& row) { return total_of(row) > 0; });
  if (used == spec.counts.end()) throw input::Error(where, "every count is zero");
  if (spec.load_layer >= 0 && total_of(spec.counts[spec.load_layer]) == 0) {
    keys.fail("load_layer", fmt::format("layer {} has no tokens, so it is a dense one; try {}", spec.load_layer,
                                        used - spec.counts.begin()));
  }
}

double Placement::rows_on(int rank) const {
  double rows = 0;
  for (const Slot& slot : ranks[rank]) rows += slot.rows;
  return rows;
}

int Placement::busiest_rank() const {
  int busiest = 0;
  for (int rank = 1; rank < static_cast<int>(ranks.size()); ++rank) {
    if (rows_on(rank) > rows_on(busiest)) busiest = rank;
  }
  return busiest;
}

double Placement::imbalance() const {
  double rows = 0;
  for (int rank = 0; rank < static_cast<int>(ranks.size()); ++rank) rows += rows_on(rank);
  return rows_on(busiest_rank()) * ranks.size() / rows;
}

Placement place_experts(const RoutingSpec& spec, const Experts& experts, int ep, double tokens) {
  Placement placement;
  if (spec.skew == Skew::measured)
    placement.load_layer = spec.load_layer >= 0 ? spec.load_layer : typical_layer(spec.counts, ep);
  const std::vector<double> loads = expert_chances(spec, experts, ep, placement.load_layer);
  if (spec.even_placement) placement.ranks = deal_by_load(loads, spec.redundant_experts, ep);
  for (int rank = 0; rank < ep && !spec.even_placement; ++rank) {
    placement.ranks.emplace_back().reserve(experts.count / ep + 1);
    for (int expert = first_expert(rank, experts.count, ep); expert < first_expert(rank + 1, experts.count, ep);
         ++expert) {
      placement.ranks.back().push_back({expert, loads[expert]});
    }
  }
  // Megatron's rule: each sender may give an expert this many of its tokens.
  const double capacity = std::min(tokens, std::ceil(spec.capacity_factor * tokens * experts.top_k / experts.count));
  for (std::vector<Slot>& slots : placement.ranks) {
    for (Slot& slot : slots) {
      slot.kept = capacity > 0 ? mean_kept(tokens, slot.routed, capacity) / tokens : slot.routed;
      slot.rows = spec.pad_to_capacity ? capacity / tokens : slot.kept;
      placement.dropped += (slot.routed - slot.kept) / experts.top_k;
      placement.padded += (slot.rows - slot.kept) / experts.top_k;
    }
  }
  return placement;
}

}  // namespace hopcast::traces
