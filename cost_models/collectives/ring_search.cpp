#include "hopcast/cost_models/collectives/ring_search.hpp"

#include <algorithm>
#include <numeric>

namespace hopcast::cost_models {
namespace {

constexpr int kMostRings = 32;
constexpr int kMostSteps = 20'000;

// Depth first, over the hops of all the rings in turn, so that a ring which strands links is taken back.
struct Search {
  LinkCounts left;
  std::size_t wanted = 0;
  Rings rings;
  Rings best;
  int steps = 0;

  bool begin_ring() {
    if (rings.size() > best.size()) best = rings;
    if (rings.size() == wanted) return true;
    rings.push_back({0});
    if (extend()) return true;
    rings.pop_back();
    return false;
  }

  bool extend() {
    const std::size_t ring = rings.size() - 1;
    const int from = rings[ring].back();
    const bool closes = rings[ring].size() == left.size();
    std::vector<int> next;
    for (int to = 0; to < static_cast<int>(left.size()); ++to) {
      if (left[from][to] > 0 && (closes ? to == 0 : std::ranges::count(rings[ring], to) == 0)) next.push_back(to);
    }
    // The widest hops first, which wears the links down evenly.
    std::ranges::stable_sort(next, {}, [&](int to) { return -left[from][to]; });
    for (const int to : next) {
      if (++steps > kMostSteps) return false;
      --left[from][to];
      if (!closes) rings[ring].push_back(to);
      if (closes ? begin_ring() : extend()) return true;
      if (!closes) rings[ring].pop_back();
      ++left[from][to];
    }
    return false;
  }
};

// start, start + 1, start - 1, start + 2, and so on round a circle. No two of its steps are equally long.
std::vector<int> zigzag(int start, int count) {
  std::vector<int> order;
  order.reserve(count + 1);
  for (int step = 0; step < count; ++step) {
    const int offset = step % 2 == 1 ? (step + 1) / 2 : count - step / 2;
    order.push_back((start + offset) % count);
  }
  return order;
}

}  // namespace

Rings zigzag_rings(int count) {
  Rings rings;
  for (int start = 0; start < count - 1; ++start) {
    std::vector<int> ring = zigzag(start, count - 1);
    ring.push_back(count - 1);
    rings.push_back(ring);
    rings.emplace_back(ring.rbegin(), ring.rend());
  }
  return rings;
}

Rings zigzag_paths(int count) {
  Rings paths;
  for (int start = 0; start < count; ++start) paths.push_back(zigzag(start, count));
  return paths;
}

Rings pack_rings(const LinkCounts& links) {
  int fewest = kMostRings;
  for (const std::vector<int>& row : links) fewest = std::min(fewest, std::accumulate(row.begin(), row.end(), 0));
  Search search = {links, static_cast<std::size_t>(fewest)};
  search.begin_ring();
  return search.best;
}

}  // namespace hopcast::cost_models
