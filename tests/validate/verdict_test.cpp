#include "hopcast/validate/rehearsal/verdict.hpp"

#include <fmt/format.h>

#include "tests/fixtures.hpp"

namespace hopcast::validate {
namespace {

Verdict verdict_on(double first_us, double second_us, const std::string& extra = R"("complete": true)") {
  const std::vector<Rehearsal> plans = {{.script = {{"ranks", 1}},
                                         .runs = {{"GEMM", 2, sim::microseconds(10)},
                                                  {"GEMM", 3, sim::microseconds(20)},
                                                  {"step", 1, sim::microseconds(100)}}},
                                        {.script = {{"ranks", 1}}, .runs = {{"step", 1, sim::microseconds(104)}}}};
  return judge(
      plans,
      testing::object(fmt::format(
          R"("script": {}, {}, "runs": [{{"time_us": 11}}, {{"time_us": 26}}, {{"time_us": {}}}, {{"time_us": {}}}])",
          script_for(plans)["digest"].dump(), extra, first_us, second_us)),
      0.1);
}

TEST_CASE("A verdict adds up each kind, and holds the plans to the tolerance and to their order") {
  const Verdict good = verdict_on(95, 110);
  CHECK(good.ok());
  CHECK(good.plans[0][0].predicted == sim::microseconds(80));
  CHECK(good.plans[0][0].measured == sim::microseconds(100));
  CHECK(!verdict_on(95, 120).within_tolerance);
  const Verdict swapped = verdict_on(106, 100);
  CHECK(swapped.within_tolerance);
  CHECK(swapped.inversion == std::pair<std::size_t, std::size_t>(0, 1));
  CHECK(verdict_on(100.5, 100).ok());
}

TEST_CASE("Results that are partial, or of another script, are not judged") {
  CHECK_THROWS_WITH(verdict_on(100, 104, R"("complete": false)"), testing::contains("did not finish"));
  CHECK_THROWS_WITH(judge({{.script = {{"ranks", 2}}}}, testing::object(R"("script": "x0")"), 0.1),
                    testing::contains("another script"));
}

}  // namespace
}  // namespace hopcast::validate
