#include "hopcast/sim/symmetry.hpp"

#include "tests/testing.hpp"

namespace hopcast::sim {
namespace {

using Classes = std::vector<std::uint32_t>;

TEST_CASE("A ring is one class until a vertex is marked, then one for each distance from it") {
  const std::deque<Relation> ring = {{0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 5}, {5, 0}};
  CHECK(equitable_partition({7, 7, 7, 7, 7, 7}, ring).size == Classes{6});
  const Partition marked = equitable_partition({9, 7, 7, 7, 7, 7}, ring);
  CHECK(marked.class_of == Classes{0, 1, 2, 3, 2, 1});
  CHECK(marked.first == Classes{0, 1, 2, 3});
  CHECK(marked.size == Classes{1, 2, 2, 1});
}

TEST_CASE("Labels tell neighbours apart") {
  CHECK(equitable_partition({0, 0, 0, 0}, {{0, 1, 5}, {0, 2, 5}, {0, 3, 6}}).class_of == Classes{0, 1, 1, 2});
}

}  // namespace
}  // namespace hopcast::sim
