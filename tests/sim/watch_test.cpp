#include "hopcast/sim/watch.hpp"

#include <thread>

#include "hopcast/sim/engine.hpp"
#include "tests/testing.hpp"

namespace hopcast::sim {
namespace {

TEST_CASE("A watch can stop the engine part of the way") {
  struct Stop {};
  Engine engine;
  int fired = 0;
  for (int second = 1; second <= 10'000; ++second) engine.set_timer(seconds(second), [&] { ++fired; });
  const Watch watch([&] {
    if (fired >= 1000) throw Stop();
  });
  CHECK_THROWS_AS(engine.run(), Stop);
  CHECK(fired >= 1000);
  CHECK(fired < 2000);
}

TEST_CASE("A watch hears only its own thread, and only while it lives") {
  std::string heard;
  {
    const Watch outer([&] { heard += 'o'; });
    std::thread(check_in).join();
    {
      const Watch inner([&] { heard += 'i'; });
      check_in();
    }
    check_in();
  }
  check_in();
  CHECK(heard == "ioo");
}

}  // namespace
}  // namespace hopcast::sim
