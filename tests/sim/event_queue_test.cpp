#include "hopcast/sim/event_queue.hpp"

#include <algorithm>

#include "tests/testing.hpp"

namespace hopcast::sim {
namespace {

TEST_CASE("Keys leave the queue by time, then by scheduling, however many tie, move or are taken out") {
  using Event = std::pair<std::uint32_t, Duration>;
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    const int times = random.pick({1, 3, 50});
    EventQueue queue;
    std::vector<Event> scheduled;  // in that order
    for (int step = 0; step < 300; ++step) {
      std::uint32_t key = random.integer(0, 30);
      const bool pops = !scheduled.empty() && random.chance(0.25);
      if (pops) {
        const Event first = std::ranges::min(scheduled, {}, &Event::second);
        REQUIRE(queue.next_time() == first.second);
        REQUIRE((key = queue.pop()) == first.first);
      }
      std::erase_if(scheduled, [&](const Event& event) { return event.first == key; });
      if (!pops && random.chance(0.8)) {
        queue.schedule(key, scheduled.emplace_back(key, seconds(random.integer(0, times))).second);
      } else {
        queue.remove(key);
      }
      REQUIRE(queue.empty() == scheduled.empty());
    }
  }
}

}  // namespace
}  // namespace hopcast::sim
