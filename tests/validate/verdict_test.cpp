#include "hopcast/validate/runs/verdict.hpp"

#include <fmt/format.h>

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/validate/runs/playable.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::validate {
namespace {

Verdict verdict_on(double first_us, double second_us, const std::string& extra = R"("complete": true)") {
  const std::vector<ValidationRun> plans = {{.script = {{"ranks", 1}},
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

TEST_CASE("The prediction of a play charges for each message's header, and for the SMs that wait for them") {
  using traces::Axis;
  const traces::Op gemm = {"GEMM", 0, traces::Compute{{traces::Gemm{4096, 4096, 4096}}, 1}};
  // Rank 1 receives from both of the others.
  const traces::Trace trace = {"generic",
                               {"compute"},
                               {{"left", Axis::pp, 2, {0, 1}}, {"right", Axis::pp, 2, {2, 1}}},
                               {{{{"send", 0, traces::Send{0, sim::mebibytes(1)}}}},
                                {{gemm, {"receive", 0, traces::Receive{0}}, {"receive", 0, traces::Receive{1}}}},
                                {{{"send", 0, traces::Send{1, sim::mebibytes(1)}}}}},
                               {{"", {{0}}}, {"", {{1}}}, {"", {{2}}}},
                               {0, 1, 2}};
  const traces::Trace played = with_message_headers(trace);
  REQUIRE(played.blocks[0].ops.size() == 2);
  CHECK(std::get<traces::Send>(played.blocks[0].ops[0].action).bytes == sim::Bytes(16));
  CHECK(played.blocks[1].ops.size() == 5);
  const topology::Cluster cluster = testing::preset("dgx-h100");
  const cost_models::Profile profile = testing::ideal_profile();
  const cost_models::Platform platform(cluster, profile);
  // The GEMM is nearly all of the time, and has 128 of the 132 SMs.
  CHECK(planner::replay(played, platform).time / planner::replay(trace, platform).time ==
        testing::near(132.0 / 128, 0.002));
}

TEST_CASE("Results that are partial, or of another script, are not judged") {
  CHECK_THROWS_WITH(verdict_on(100, 104, R"("complete": false)"), testing::contains("did not finish"));
  CHECK_THROWS_WITH(verdict_on(100, 104, R"("complete": true, "skipped": [{"what": "plan 1", "reason": "too large"},
                                                                          {"what": "plan 2", "reason": "too large"}])"),
                    testing::contains("could not play it: too large"));
  CHECK_THROWS_WITH(judge({{.script = {{"ranks", 2}}}}, testing::object(R"("script": "x0")"), 0.1),
                    testing::contains("another script"));
}

}  // namespace
}  // namespace hopcast::validate
