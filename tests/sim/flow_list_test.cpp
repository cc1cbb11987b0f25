#include "hopcast/sim/flow_list.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/sim/batch_solver.hpp"
#include "hopcast/sim/dominance.hpp"
#include "hopcast/sim/plain_solver.hpp"
#include "hopcast/sim/windows.hpp"
#include "tests/sim/random_demand.hpp"

namespace hopcast::sim {
namespace {

using testing::near;

// As a share of each flow's own time.
double worst_difference(const FlowList& list, const std::vector<Duration>& times, const std::vector<Duration>& exact) {
  double worst = 0;
  for (std::size_t f = 0; f < list.flows.size(); ++f) {
    if (times[f] != exact[f])
      worst = std::max(worst, std::abs((times[f] - exact[f]) / (exact[f] - list.flows[f].start)));
  }
  return worst;
}

// Every rank sends to every other. The seed picks uneven links, a thin core, hot receivers, caps and late senders.
FlowList random_exchange(testing::Random& random, int ranks) {
  const double link_spread = random.pick({1.0, 2.0});
  const double heat = random.pick({1.0, 1.5});
  const double lateness = random.pick({0.0, 0.2});
  const bool has_core = random.chance(0.5);
  const bool has_caps = random.chance(0.3);
  FlowList list = {std::vector<double>(2 * ranks + 4, 0.2 * ranks)};
  for (int link = 0; link < 2 * ranks; ++link) list.capacities[link] = random.real(1, link_spread);
  for (int source = 0; source < ranks; ++source) {
    const Duration start = seconds(ranks * random.real(0, lateness));
    for (int target = 0; target < ranks; ++target) {
      Demand demand = {.uses = {{static_cast<ResourceId>(source)}, {static_cast<ResourceId>(ranks + target)}}};
      if (has_core) demand.uses.push_back({static_cast<ResourceId>(2 * ranks + random.integer(0, 3)), 1.1});
      if (has_caps) demand.cap = random.real(0.03, 0.2);
      list.flows.push_back({demand, random.real(1, 1.5) * (target < 4 ? heat : 1), start});
    }
  }
  return list;
}

TEST_CASE("Listed flows finish when the plain solver says") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    FlowList list = {std::vector<double>(random.integer(1, 40))};
    for (double& capacity : list.capacities) capacity = random.real(1, 100);
    for (int count = random.integer(0, 60); count > 0; --count) {
      list.flows.push_back({testing::random_demand(random, list.capacities.size()), random.real(1, 100),
                            seconds(random.integer(0, 20))});
    }
    for (int count = seed % 2 * random.integer(1, 20); count > 0; --count) {
      const auto link = static_cast<ResourceId>(random.integer(0, std::ssize(list.capacities) - 1));
      const Duration start = seconds(random.integer(0, 30));
      list.changes.push_back({start, link, list.capacities[link] * random.pick({0.0, 0.1, 0.7})});
      list.changes.push_back({start + seconds(random.integer(1, 10)), link, list.capacities[link]});
    }
    // So few flows are never worth a window.
    const Finishes finishes = finish_times(list, {.tolerance = random.pick({0.0, 0.5})});
    CHECK(finishes.exact);
    CHECK(worst_difference(list, finishes.times, finish_plainly(list)) < 1e-7);
  }
}

TEST_CASE("Crowded exchanges are crossed in windows, and every flow stays within the tolerance") {
  int windowed = 0;
  for (int seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    const FlowList list = random_exchange(random, 32);
    const Finishes exact = finish_times(list);
    CHECK(exact.exact);
    if (seed == 0) CHECK(worst_difference(list, exact.times, finish_plainly(list)) < 1e-7);
    for (const double tolerance : {kUsualTolerance, 0.05}) {
      const Finishes finishes = finish_times(list, {tolerance});
      CHECK(worst_difference(list, finishes.times, exact.times) < tolerance);
      windowed += finishes.exact ? 0 : 1;
    }
  }
  CHECK(windowed >= 20);
}

TEST_CASE("Windows keep to the capacities of their time") {
  for (const double share : {0.0, 0.3}) {
    testing::Random random(2);
    FlowList list = random_exchange(random, 32);
    const Duration end = std::ranges::max(finish_times(list).times);
    list.changes = {{end * 0.5, 3, list.capacities[3] * share}, {end * 0.8, 3, list.capacities[3]}};
    const Finishes finishes = finish_times(list, {kUsualTolerance});
    CHECK_FALSE(finishes.exact);
    CHECK(worst_difference(list, finishes.times, finish_times(list).times) < kUsualTolerance);
  }
}

TEST_CASE("Short flows that start in a crowd are not swallowed by its windows") {
  testing::Random random(1);
  FlowList list = random_exchange(random, 32);
  const Duration end = std::ranges::max(finish_times(list).times);
  const std::size_t crowd = list.flows.size();
  list.capacities.push_back(1);
  for (int flow = 0; flow < 8; ++flow) {
    const Demand apart = {.uses = {{static_cast<ResourceId>(list.capacities.size() - 1)}}};
    list.flows.push_back({apart, flow * 1e-3, end * (0.3 + 0.08 * flow)});
  }
  const Finishes finishes = finish_times(list, {kUsualTolerance});
  CHECK_FALSE(finishes.exact);
  for (std::size_t f = crowd; f < list.flows.size(); ++f)
    CHECK(finishes.times[f] == list.flows[f].start + seconds(list.flows[f].amount));
}

TEST_CASE("A window shares its capacity by what flows have left, and by their time in it") {
  // 10 units in the window. One flow takes its last 1; a flow there throughout and one there for half split 9 as 2:1.
  const std::vector<double> capacities = {10};
  const Demand demand = {.uses = {{0}}};
  Windows windows(capacities);
  windows.add(demand, {.id = 7, .left = 1, .rate = 5}, 100);
  windows.add(demand, {.id = 8, .left = 1000, .rate = 5}, 100);
  windows.expect(demand, 9, 1000, 0.5);
  CHECK_FALSE(windows.solve(1, 150));
  REQUIRE(windows.solve(1, 100));
  const std::vector<Windows::End> ends = windows.cross();
  REQUIRE(ends.size() == 1);
  CHECK(ends[0].id == 7);
  CHECK(ends[0].time == near(0.2));
  REQUIRE(windows.running().size() == 2);
  for (const Windows::Running& flow : windows.running()) CHECK(1000 - flow.left == near(flow.id == 8 ? 6 : 3, 1e-6));
}

TEST_CASE("Batch rates equal the plain solver's as flows are added, removed and numbered anew") {
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    std::vector<double> capacities(random.integer(1, 30));
    for (double& capacity : capacities) capacity = random.real(1, 100);
    BatchSolver solver(capacities);
    std::vector<Demand> demands;
    for (int round = 0; round < 4; ++round) {
      for (int count = random.integer(1, 40); count > 0; --count) {
        Demand& demand = demands.emplace_back(testing::random_demand(random, capacities.size()));
        demand = {random.chance(0.05) ? std::vector<Use>() : merged(demand.uses), std::min(demand.cap, 500.0),
                  demand.weight};
        solver.add(demand);
      }
      std::vector<float> rates(demands.size());
      std::ranges::transform(demands, rates.begin(), &Demand::cap);
      solver.solve(rates);
      const std::vector<double> expected = solve_plainly(capacities, demands);
      for (std::uint32_t flow = 0; flow < demands.size(); ++flow) {
        REQUIRE(rates[flow] == near(expected[flow], 1e-5));
        if (flow % 3 == 0) solver.remove(flow);
      }
      std::vector<Demand> kept;
      for (const std::uint32_t old : solver.renumber()) kept.push_back(demands[old]);
      REQUIRE(kept.size() == 2 * demands.size() / 3);
      demands = kept;
    }
  }
}

TEST_CASE("Of links in series, only those that could fill first are kept") {
  // Links 0 and 1 carry the same flows, and 1 is the thinner. Link 2 is thinner still, but has only one of them.
  // Links 3 and 4 are alike, so one of them must stay.
  FlowList list = {{10, 8, 4, 5, 5}, {{{.uses = {{0}, {1}, {2}}}}, {{.uses = {{0}, {1}}}}, {{.uses = {{3}, {4}}}}}};
  drop_dominated_uses(list);
  std::vector<ResourceId> kept;
  for (const ListedFlow& flow : list.flows) {
    for (const Use& use : flow.demand.uses) kept.push_back(use.resource);
  }
  CHECK(kept == std::vector<ResourceId>{1, 2, 1, 4});
}

}  // namespace
}  // namespace hopcast::sim
