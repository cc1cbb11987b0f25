#include "hopcast/sim/symmetry.hpp"

#include <numeric>
#include <unordered_map>
#include <utility>

namespace hopcast::sim {
namespace {

Partition by_colour(const std::vector<Colour>& colours) {
  Partition partition;
  partition.class_of.resize(colours.size());
  std::unordered_map<Colour, std::uint32_t> classes;
  for (std::uint32_t vertex = 0; vertex < colours.size(); ++vertex) {
    const auto [entry, is_new] = classes.try_emplace(colours[vertex], classes.size());
    if (is_new) {
      partition.first.push_back(vertex);
      partition.size.push_back(0);
    }
    partition.class_of[vertex] = entry->second;
    ++partition.size[entry->second];
  }
  return partition;
}

}  // namespace

Partition equitable_partition(std::vector<Colour> colours, const std::deque<Relation>& relations) {
  Partition partition = by_colour(colours);
  while (true) {
    // A sum of hashes stands for the multiset of neighbours, whatever their order.
    const std::vector<std::uint32_t>& classes = partition.class_of;
    for (std::size_t vertex = 0; vertex < colours.size(); ++vertex) colours[vertex] = blend(0, classes[vertex]);
    for (const Relation& relation : relations) {
      const Colour label = blend(1, relation.label);
      colours[relation.a] += relation.from_a * blend(label, classes[relation.b]);
      colours[relation.b] += relation.from_b * blend(label, classes[relation.a]);
    }
    Partition finer = by_colour(colours);
    if (finer.size.size() == partition.size.size()) return finer;
    partition = std::move(finer);
  }
}

Partition discrete_partition(std::size_t vertices) {
  std::vector<std::uint32_t> each(vertices);
  std::iota(each.begin(), each.end(), 0);
  return {each, each, std::vector<std::uint32_t>(vertices, 1)};
}

}  // namespace hopcast::sim
