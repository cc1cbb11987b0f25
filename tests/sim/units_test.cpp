#include "hopcast/sim/units.hpp"

#include <type_traits>

#include "tests/testing.hpp"

namespace hopcast::sim {
namespace {

static_assert(!std::is_convertible_v<double, Bytes> && !std::is_constructible_v<Duration, double> &&
              !std::is_constructible_v<Bandwidth, double> && !std::is_invocable_v<std::plus<>, Bytes, Duration>);

TEST_CASE("GB is decimal and GiB is binary") {
  CHECK(gibibytes(1) / gigabits_per_second(8) == microseconds(1073741.824));
  CHECK(to_string(mebibytes(1536)) == "1.50 GiB");
  CHECK(to_string(microseconds(12345)) == "12.3 ms");
  CHECK(to_string(gigabits_per_second(400)) == "50 GB/s");
}

}  // namespace
}  // namespace hopcast::sim
