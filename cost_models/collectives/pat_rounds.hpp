// Parallel aggregated trees: each round sends twice as many parts as the one before, over half the distance in rank.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

namespace hopcast::cost_models {

struct PatRound {
  int distance = 0;
  double share = 0;  // of the whole buffer
};

inline std::vector<PatRound> pat_rounds(int ranks) {
  const int count = std::bit_width(static_cast<unsigned>(ranks - 1));
  std::vector<PatRound> rounds;
  int left = ranks - 1;
  for (int round = 0; round < count; ++round) {
    const int parts = std::min(1 << round, left);
    left -= parts;
    rounds.push_back({1 << (count - 1 - round), static_cast<double>(parts) / ranks});
  }
  return rounds;
}

}  // namespace hopcast::cost_models
