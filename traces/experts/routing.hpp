// Where a token goes. One that picks several experts on a rank or a node need only travel there once, and how often
// that happens is counted on a seeded sample of tokens.
#pragma once

#include <vector>

#include "hopcast/traces/experts/placement.hpp"

namespace hopcast::traces {

// Means for one token of any sender.
struct Fanout {
  std::vector<double> rows;     // by rank: with a copy for each expert, and padding
  std::vector<double> pairs;    // by rank: with a copy for each expert
  std::vector<double> to_rank;  // the chance that it goes there at all
  std::vector<double> to_node;
};

// Wave `index` of `count` has that part of each rank's experts; where it ends within one, that part of its tokens.
struct Wave {
  int index = 0;
  int count = 1;

  // The share of the tokens of a rank's expert number `slot`, of `slots`, that belong to it.
  double share_of(int slot, int slots) const;
  auto operator<=>(const Wave&) const = default;
};

class Routing {
 public:
  // Nodes are numbered from zero.
  Routing(Placement placement, const Experts& experts, std::vector<int> node_of_rank);

  const Placement& placement() const { return placement_; }
  Fanout fanout(Wave wave = {}) const;

 private:
  struct Pick {
    int rank = 0;
    int slot = 0;
  };

  Placement placement_;
  int top_k_;
  int node_limit_;
  std::vector<int> node_of_rank_;
  std::vector<Pick> picks_;  // top_k for each token of the sample
};

}  // namespace hopcast::traces
