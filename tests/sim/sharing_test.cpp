#include "hopcast/sim/sharing.hpp"

#include <map>

#include "hopcast/sim/plain_solver.hpp"
#include "tests/sim/random_demand.hpp"

namespace hopcast::sim {
namespace {

using testing::near;

void check_rates(const std::vector<double>& capacities, const std::vector<Demand>& flows,
                 const std::vector<double>& expected) {
  Sharing sharing;
  for (const double capacity : capacities) sharing.add_resource(capacity);
  for (const Demand& flow : flows) sharing.start(sharing.add_demand(flow));
  sharing.update();
  const std::vector<double> plain = solve_plainly(capacities, flows);
  for (FlowId flow = 0; flow < flows.size(); ++flow) {
    CHECK(sharing.rate(flow) == near(expected[flow]));
    CHECK(plain[flow] == near(expected[flow]));
  }
}

TEST_CASE("A flow held back elsewhere leaves its share to the others") {
  // Link 1 gives its two flows 2 each, so the flow on link 0 alone gets 10 - 2.
  check_rates({10, 4}, {{.uses = {{0}}}, {.uses = {{0}, {1}}}, {.uses = {{1}}}}, {8, 2, 2});
}

TEST_CASE("Weights split a link in proportion") {
  check_rates({12}, {{.uses = {{0}}, .weight = 1}, {.uses = {{0}}, .weight = 3}}, {3, 9});
}

TEST_CASE("What a capped flow cannot use goes to the rest") {
  check_rates({12}, {{.uses = {{0}}, .cap = 2}, {.uses = {{0}}}, {.uses = {{0}}}}, {2, 5, 5});
}

TEST_CASE("Framing overhead uses the link but not the flow's share") {
  // Equal rates x, with x + 2x = 12. Naming a link twice is the same as using it twice as much.
  check_rates({12}, {{.uses = {{0, 1}}}, {.uses = {{0, 2}}}}, {4, 4});
  check_rates({12}, {{.uses = {{0}}}, {.uses = {{0}, {0}}}}, {4, 4});
}

TEST_CASE("A higher priority is served first") {
  check_rates({10}, {{.uses = {{0}}}, {.uses = {{0}}, .cap = 4, .priority = 1}, {.uses = {{0}}}}, {3, 4, 3});
  check_rates({10}, {{.uses = {{0}}}, {.uses = {{0}}, .priority = 1}}, {0, 10});
}

TEST_CASE("Three bottlenecks fill one after another") {
  // Link 0 fills at 1 each; link 1 then has 5 - 1 for two; link 2 has 9 - 2 for one.
  check_rates({2, 5, 9},
              {{.uses = {{0}}}, {.uses = {{0}, {1}}}, {.uses = {{1}}}, {.uses = {{1}, {2}}}, {.uses = {{2}}}},
              {1, 1, 2, 2, 7});
}

TEST_CASE("A change reaches only the flows that it can affect") {
  Sharing sharing;
  const ResourceId left = sharing.add_resource(10);
  const ResourceId right = sharing.add_resource(10);
  const ResourceId roomy = sharing.add_resource(1000);
  const DemandId on_left = sharing.add_demand({.uses = {{left}, {roomy}}});
  const DemandId on_right = sharing.add_demand({.uses = {{right}, {roomy}}});
  for (const DemandId demand : {on_left, on_right, on_right, on_right}) sharing.start(demand);
  CHECK(sharing.update().size() == 4);
  sharing.start(on_left);
  CHECK(sharing.update().size() == 2);
  CHECK(sharing.update().empty());
}

TEST_CASE("A demand that nothing bounds is refused") {
  Sharing sharing;
  CHECK_THROWS_AS(sharing.add_demand({}), std::invalid_argument);
  CHECK_THROWS_AS(sharing.add_resource(0), std::invalid_argument);
}

TEST_CASE("Incremental rates equal the plain solver's after any starts and stops") {
  for (int seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    Sharing sharing;
    std::vector<double> capacities(random.integer(1, 12));
    for (double& capacity : capacities) sharing.add_resource(capacity = random.real(1, 100));

    std::map<FlowId, Demand> running;
    for (int change = 0; change < 80; ++change) {
      if (running.empty() || random.chance(0.6)) {
        const Demand demand = testing::random_demand(random, capacities.size());
        running[sharing.start(sharing.add_demand(demand))] = demand;
      } else {
        const auto stopped = std::next(running.begin(), random.integer(0, running.size() - 1));
        sharing.stop(stopped->first);
        running.erase(stopped);
      }
      if (random.chance(0.3)) continue;
      sharing.update();
      std::vector<Demand> demands;
      demands.reserve(running.size());
      for (const auto& [flow, demand] : running) demands.push_back(demand);
      const std::vector<double> expected = solve_plainly(capacities, demands);
      std::size_t i = 0;
      for (const auto& [flow, demand] : running) REQUIRE(sharing.rate(flow) == Approx(expected[i++]).margin(1e-8));
    }
  }
}

}  // namespace
}  // namespace hopcast::sim
