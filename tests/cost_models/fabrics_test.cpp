#include <fmt/core.h>

#include "hopcast/cost_models/links/copy.hpp"
#include "tests/cost_models/collectives.hpp"

namespace hopcast::cost_models {
namespace {

using testing::contains;
using testing::near;

std::string two_sites(double gbps, double round_trip_ms) {
  return fmt::format(R"("gpu": "h100-sxm", "nodes": 4, "nodes_per_site": 2, "site_gbps": {}, "site_round_trip_ms": {})",
                     gbps, round_trip_ms);
}

CopyResult copy_on(const std::string& machine, Rank to, sim::Bytes size) {
  return simulate_copy({testing::cluster(machine), testing::ideal_profile()}, {0, to, size});
}

TEST_CASE("Every ring crosses the link between two sites once each way") {
  CHECK(ideal_gb_s(two_sites(80, 0), CollectiveOp::all_gather, Algorithm::ring) == near(10.0 * 32 / 31, 0.01));
  CHECK_THAT(describe(testing::cluster(two_sites(80, 5))),
             contains("2 sites joined by 80 Gb/s with a round trip of 5 ms"));
}

TEST_CASE("A message to another site takes half the round trip more") {
  const auto ms = [](Rank to) { return copy_on(two_sites(400, 10), to, sim::Bytes(8)).time.microseconds() / 1000; };
  CHECK(ms(16) - ms(8) == near(5, 0.001));
}

TEST_CASE("Between distant sites a channel sends one buffer in a round trip") {
  const auto gb_s = [](const std::string& env) {
    return ideal_gb_s(two_sites(3200, 50) + env, CollectiveOp::all_gather, Algorithm::ring);
  };
  // 16 channels of 4 MiB, in 50 ms.
  CHECK(gb_s("") == near(16 * 4.194304e-3 / 0.05 * 32 / 31, 0.02));
  CHECK(gb_s(R"(, "nccl_env": {"NCCL_BUFFSIZE": 16777216})") == near(4 * gb_s(""), 0.03));
}

TEST_CASE("A site needs its link, and the link its sites") {
  CHECK_THROWS_WITH(testing::cluster(R"("gpu": "h100-sxm", "nodes": 4, "nodes_per_site": 2)"), contains("site_gbps"));
  CHECK_THROWS_WITH(testing::cluster(R"("gpu": "h100-sxm", "nodes": 4, "site_gbps": 2)"),
                    contains("needs nodes_per_site"));
}

TEST_CASE("A rail-only fabric changes rails over NVLink") {
  const auto all_to_all_kinds = [](const std::string& fabric) {
    const CollectiveBench bench(
        R"("gpu": "h100-sxm", "nodes": 2, "routing": "ecmp", "nccl_env": {"NCCL_PXN_DISABLE": 1},
                                   "fabric": ")" +
        fabric + "\"");
    CollectiveBenchmark benchmark(bench.platform, CollectiveOp::all_to_all);
    benchmark.run(kHuge, {});
    return benchmark.link_kinds();
  };
  const std::string uplink(name_of(topology::LinkKind::leaf));
  CHECK(std::ranges::count(all_to_all_kinds("rail-optimised"), uplink) == 1);
  CHECK(std::ranges::count(all_to_all_kinds("rail-only"), uplink) == 0);
}

TEST_CASE("Queue pairs and planes spread hashed flows, and never beat an even spread") {
  const auto gb_s = [](const std::string& keys) {
    return ideal_gb_s(
        R"("gpu": "h100-sxm", "nodes": 16, "nodes_per_leaf": 2, "fabric": "fat-tree", "nic_gbps": 100)" + keys,
        CollectiveOp::all_gather, Algorithm::ring);
  };
  const double even = gb_s("");
  const double hashed = gb_s(R"(, "routing": "ecmp")");
  const double with_queue_pairs = gb_s(R"(, "routing": "ecmp", "queue_pairs": 8)");
  CHECK(hashed < with_queue_pairs);
  CHECK(with_queue_pairs <= even);
  CHECK(gb_s(R"(, "planes": 4)") == near(even, 1e-3));
  CHECK(gb_s(R"(, "routing": "ecmp", "planes": 4)") <= even);
}

}  // namespace
}  // namespace hopcast::cost_models
