#include "hopcast/sim/engine.hpp"

#include <algorithm>

#include "hopcast/sim/plain_solver.hpp"
#include "tests/sim/random_demand.hpp"

namespace hopcast::sim {
namespace {

using testing::near;

TEST_CASE("Timers fire in order of time, then of setting") {
  Engine engine;
  std::string order;
  engine.set_timer(seconds(2), [&] { order += 'c'; });
  engine.set_timer(seconds(1), [&] { order += 'a'; });
  engine.set_timer(seconds(1), [&] { order += 'b'; });
  engine.run();
  CHECK(order == "abc");
  CHECK(engine.now() == seconds(2));
}

TEST_CASE("A running flow follows a change of capacity, and of its pace") {
  Engine engine;
  const ResourceId link = engine.add_resource(10);
  const DemandId demand = engine.add_demand({.uses = {{link}}});
  engine.start(demand, 100, {});
  // It moves 10, then nothing, then 4, then 2 at half its pace, and the other 84 at 5 a second.
  engine.set_timer(seconds(1), [&] { engine.set_capacity(link, 0); });
  engine.set_timer(seconds(2), [&] { engine.set_capacity(link, 4); });
  engine.set_timer(seconds(3), [&] { engine.set_pace(demand, 0.5); });
  engine.set_timer(seconds(4), [&] { engine.set_capacity(link, 10); });
  engine.run();
  CHECK(engine.now().seconds() == near(4 + 84.0 / 5));
}

TEST_CASE("A flow that starts after a delay shares its link only from then on") {
  Engine engine;
  const DemandId demand = engine.add_demand({.uses = {{engine.add_resource(10)}}});
  std::vector<double> ends;
  const auto note_end = [&] { ends.push_back(engine.now().seconds()); };
  engine.start(demand, 40, note_end);
  engine.start_after(seconds(2), demand, 5, note_end);
  engine.set_timer(seconds(2.5), [&] { engine.set_timer(seconds(10), note_end); });
  engine.run();
  // The first has 15 left when the second ends, after a second at 5 each.
  CHECK(ends == std::vector{3.0, 4.5, 12.5});
}

TEST_CASE("A cancelled timer never fires, and a spent handle cancels nothing") {
  Engine engine;
  std::string order;
  const Timer window = engine.set_timer(seconds(5), [&] { order += "window"; });
  engine.set_timer(seconds(1), [&] {
    CHECK(engine.cancel(window));
    engine.set_timer(seconds(1), [&] { order += 'a'; });
    engine.set_timer(seconds(1), [&] { order += 'b'; });
    CHECK_FALSE(engine.cancel(window));
  });
  engine.run();
  CHECK(order == "ab");
  CHECK(engine.now() == seconds(2));
}

TEST_CASE("A flow slows while another shares its link") {
  // 100 units at 10/s. From 2 s a flow of 20 halves that until 6 s; the 60 left then take 6 s more.
  Engine engine;
  const DemandId demand = engine.add_demand({.uses = {{engine.add_resource(10)}}});
  Duration long_end;
  Duration short_end;
  engine.start(demand, 100, [&] { long_end = engine.now(); });
  engine.set_timer(seconds(2), [&] { engine.start(demand, 20, [&] { short_end = engine.now(); }); });
  engine.run();
  CHECK(short_end == seconds(6));
  CHECK(long_end == seconds(12));
}

TEST_CASE("A stopped flow gives back what it had left") {
  Engine engine;
  const FlowId flow = engine.start(engine.add_demand({.cap = 10}), 100, [] { FAIL("called back"); });
  engine.set_timer(seconds(3), [&] { CHECK(engine.stop(flow) == near(70)); });
  engine.run();
  CHECK(engine.now() == seconds(3));
}

TEST_CASE("A time past the clock's range is an error") {
  Engine engine;
  engine.start(engine.add_demand({.cap = 1}), 1e12, {});
  CHECK_THROWS_AS(engine.run(), ClockOverflow);
}

TEST_CASE("Random flows conserve bytes, never overfill a link, and finish when the plain solver says") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    Engine engine;
    std::vector<double> capacities(random.integer(1, 10));
    for (double& capacity : capacities) engine.add_resource(capacity = random.real(1, 100));

    std::vector<ListedFlow> flows(40);
    std::vector<double> finish(flows.size());
    std::vector<double> offered(capacities.size());
    for (std::size_t f = 0; f < flows.size(); ++f) {
      flows[f] = {testing::random_demand(random, capacities.size()), random.real(1, 100),
                  seconds(random.integer(0, 20))};
      for (const Use& use : flows[f].demand.uses) offered[use.resource] += use.per_unit * flows[f].amount;
      engine.set_timer(flows[f].start, [&, f] {
        engine.start(engine.add_demand(flows[f].demand), flows[f].amount,
                     [&, f] { finish[f] = engine.now().seconds(); });
      });
    }

    // Integrates the observed rates, apart from the engine's own books.
    std::vector<double> rates(flows.size());
    std::vector<double> load(capacities.size());
    std::vector<double> integral(capacities.size());
    Duration last;
    engine.observe([&](FlowId flow, const Demand& demand, double rate) {
      for (std::size_t r = 0; r < load.size() && engine.now() > last; ++r) {
        REQUIRE(load[r] <= capacities[r] * (1 + 1e-9));
        integral[r] += load[r] * (engine.now() - last).seconds();
      }
      last = engine.now();
      for (const Use& use : demand.uses) load[use.resource] += use.per_unit * (rate - rates[flow]);
      rates[flow] = rate;
    });
    engine.run();

    const std::vector<Duration> expected = finish_plainly({capacities, flows});
    for (std::size_t f = 0; f < flows.size(); ++f) REQUIRE(finish[f] == near(expected[f].seconds(), 1e-7));
    for (std::size_t r = 0; r < capacities.size(); ++r) {
      REQUIRE(integral[r] == near(offered[r], 1e-7));
      REQUIRE(engine.carried()[r] == near(offered[r], 1e-7));
    }
  }
}

}  // namespace
}  // namespace hopcast::sim
