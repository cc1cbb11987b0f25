// Ranks, groups and links that nothing tells apart are simulated once.
//
// They are the vertices of one graph: a rank is joined to its groups, and a group to the links that its operations
// load. In an equitable partition of it every link of a class carries the same load from each class of groups, so
// one link, with the load of all those groups, gives exactly the rates of the whole machine.
//
// That graph is too large to build, so it is found in two steps. The first has whole units in place of links, and
// prices one group of each shape. The second refines the classes of the first, link by link, and merges what it can.
#pragma once

#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/planner/replay/priced_group.hpp"

namespace hopcast::planner {

struct RankClass {
  traces::Rank first = 0;
  int size = 1;
  std::vector<int> groups;  // its class of group in each communicator, or -1
  std::uint32_t kind = 0;   // the same for classes that could be merged
};

struct GroupClass {
  int communicator = 0;
  int size = 1;
  std::vector<int> members;             // classes of rank, each once, in the order of the group
  std::shared_ptr<PricedGroup> priced;  // a group of the same shape
  // For each algorithm graph in use, what all the groups of the class put on one link of each class.
  std::map<const cost_models::AlgorithmGraph*, std::vector<sim::Use>> loads;
  std::uint32_t kind = 0;
};

struct Folding {
  std::vector<int> class_of_rank;
  std::vector<RankClass> ranks;
  std::vector<GroupClass> groups;
  std::unordered_map<cost_models::ResourceId, int> links;  // how many each stands for
  // Each link in use, with the one that stands for it. Of units that nothing tells apart, only the first is listed.
  std::vector<std::pair<cost_models::ResourceId, cost_models::ResourceId>> stand_ins;
  std::vector<std::uint32_t> first_units = {};  // by unit: the first that nothing tells from it
};

// Each of these has a class of its own.
struct KeptApart {
  std::set<traces::Rank> ranks;
  std::set<topology::WireId> wires;
};

// Without `merge` every class has one member, and every group is priced on its own links.
Folding fold(const traces::Trace& trace, PriceBook& book, bool merge);
Folding fold(const traces::Trace& trace, PriceBook& book, bool merge, const KeptApart& apart);

}  // namespace hopcast::planner
