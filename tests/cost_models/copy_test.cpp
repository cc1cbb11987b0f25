#include "hopcast/cost_models/links/copy.hpp"

#include "hopcast/cost_models/links/traffic.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using testing::cluster;
using testing::contains;
using testing::near;

constexpr Bytes kLarge = Bytes(1e9);
// 256 bytes in each TLP of 280, on gen4 x16.
constexpr double kGen4Write = 16 * 2 * 128.0 / 130 * 256 / 280;

CopyResult copy(const std::string& machine, const CopyRequest& request, const Profile& profile = Profile::defaults()) {
  return simulate_copy({cluster(machine), profile}, request);
}
double gb_s(const std::string& machine, const CopyRequest& request, const Profile& profile = Profile::defaults()) {
  return (request.size / copy(machine, request, profile).time).gigabytes_per_second();
}

constexpr const char* kBox = R"("gpu": "rtx-4090")";
constexpr const char* kPatchedBox = R"("gpu": "rtx-4090", "p2p": true)";

TEST_CASE("A copy takes its fixed costs and its TLPs at the line rate") {
  Profile profile = testing::ideal_profile();
  testing::set_all(profile, "copy.issue_us", 1);
  testing::set_all(profile, "copy.setup_us", 2);
  testing::set_all(profile, "copy.wait_us", 4);
  const double wire_us = 25600 / kGen4Write / 1000;
  CHECK(copy(kBox, {0, {}, Bytes(25600)}, profile).time.microseconds() == near(7 + wire_us, 1e-4));
  // On one stream each chunk pays the set-up again. More streams hide that between GPUs, but not on the one
  // engine that serves the host.
  CopyRequest chunked = {.from = 0, .size = Bytes(100 * 25600), .chunk = Bytes(25600)};
  const double in_turn_us = 1 + 100 * (2 + wire_us) + 4;
  CHECK(copy(kBox, chunked, profile).time.microseconds() == near(in_turn_us, 1e-4));
  chunked.streams = 4;
  CHECK(copy(kBox, chunked, profile).time.microseconds() == near(in_turn_us, 1e-4));
  chunked.to = 1;
  CHECK(copy(kPatchedBox, chunked, profile).time.microseconds() == near(100 + 2 + wire_us + 4, 0.01));
}

TEST_CASE("A lone short copy from the host is written into the commands, and a queued one is not") {
  Profile profile = testing::ideal_profile();
  testing::set_all(profile, "copy.setup_us", 2);
  testing::set_all(profile, "copy.read_setup_us", 3);
  testing::set_all(profile, "copy.issue_us", 1);
  testing::set_all(profile, "copy.wait_us", 4);
  testing::set_all(profile, "copy.inline_gb_s", 4);
  const auto microseconds_of = [&](double bytes, bool queued) {
    return copy(kBox, {.to = 0, .size = Bytes(bytes), .queued = queued}, profile).time.microseconds();
  };
  CHECK(microseconds_of(24'576, false) - microseconds_of(24'576, true) == near(1 + 4 + 24'576 / 4e3 + 2 - 3, 1e-3));
  CHECK(microseconds_of(24'577, false) == near(1 + 4 + microseconds_of(24'577, true), 1e-3));
}

TEST_CASE("Without P2P, auto bounces and says why, and forcing P2P is an error") {
  const CopyRoute bounced = copy(kBox, {0, 1, kLarge}).route;
  CHECK(bounced.name == "host-bounce");
  CHECK(bounced.reason == "gpu0 and gpu1 have no P2P");
  CHECK(copy(kPatchedBox, {0, 1, kLarge}).route.name == "p2p");
  CHECK(copy(R"("gpu": "rtx-3090", "intra_node": "nvlink-bridge")", {0, 1, kLarge}).route.name == "p2p");
  CHECK_THROWS_WITH(copy(kBox, {0, 1, kLarge, PathChoice::p2p}), contains("--path: gpu0 and gpu1 have no P2P"));
}

TEST_CASE("A bounce is a little slower one way, nearly twice both ways or unpipelined, and far slower when small") {
  const auto slowdown = [](const CopyRequest& request) { return gb_s(kPatchedBox, request) / gb_s(kBox, request); };
  CHECK(slowdown({0, 1, kLarge}) == Approx(1.15).margin(0.15));
  CHECK(slowdown({.from = 0, .to = 1, .size = kLarge, .duplex = true}) == Approx(1.8).margin(0.2));
  CHECK(slowdown({.from = 0, .to = 1, .size = kLarge, .store_and_forward = true}) == near(2, 0.02));
  CHECK(slowdown({.from = 0, .to = 1, .size = Bytes(1600), .chunk = Bytes(16)}) > 5);
}

TEST_CASE("An Intel root complex cuts peer TLPs to 64 bytes, and so does the ACS detour through it") {
  const Profile ideal = testing::ideal_profile();
  const std::string intel = R"("gpu": "l40s", "cpu_vendor": "intel")";
  const double cut = 16 * 2 * 128.0 / 130 * 64 / 88;
  CHECK(gb_s(intel + R"(, "gpus_per_switch": 0)", {0, 1, kLarge}, ideal) == near(cut, 1e-3));
  CHECK(gb_s(intel + R"(, "gpus_per_switch": 2)", {0, 1, kLarge}, ideal) == near(kGen4Write, 1e-3));
  // Both directions of a detour cross the uplink both ways.
  CHECK(gb_s(intel + R"(, "gpus_per_switch": 2, "acs": true)", {.from = 0, .to = 1, .size = kLarge, .duplex = true},
             ideal) == near(cut / 2, 1e-3));
}

TEST_CASE("Reads are held to their tags over the round trip, and writes are not") {
  const std::string few_tags = R"("gpu": "rtx-4090", "pcie_tags": 16)";
  // 16 reads of 512 bytes in 650 ns.
  const CopyResult read = copy(few_tags, {{}, 0, kLarge});
  CHECK((kLarge / read.time).gigabytes_per_second() == near(16 * 512 / 650.0, 1e-3));
  CHECK(read.limit == "reads in flight");
  CHECK(gb_s(few_tags, {0, {}, kLarge}) == near(gb_s(kBox, {0, {}, kLarge})));
}

TEST_CASE("Pageable memory goes at the pace of the CPU's copy") {
  const Profile profile = Profile::defaults();
  CHECK(gb_s(kBox, {.to = 0, .size = kLarge, .pageable = true}) == near(profile.get("copy.pageable_gb_s"), 0.01));
}

TEST_CASE("Between nodes a copy is direct, staged or relayed") {
  const std::string nodes = R"("gpu": "h100-sxm", "nodes": 2, "oversubscription": 64)";
  const CopyResult direct = copy(nodes, {0, 8, kLarge}, testing::ideal_profile());
  CHECK(direct.route.name == "gpudirect");
  CHECK(direct.limit == "NIC node0 nic0 > leaf");
  CHECK((kLarge / direct.time).gigabytes_per_second() == near(50, 1e-3));
  CHECK(copy(nodes + R"(, "gpudirect": false)", {0, 8, kLarge}).route.legs.size() == 3);
  // Changing rails takes the narrow uplinks, unless PXN does it over NVLink.
  CHECK(gb_s(nodes, {0, 9, kLarge}, testing::ideal_profile()) == near(25, 1e-3));
  CHECK(gb_s(nodes, {0, 9, kLarge, PathChoice::pxn}, testing::ideal_profile()) > 45);
}

TrafficResult traffic(const std::string& machine, const std::vector<TrafficFlow>& flows) {
  return simulate_traffic({cluster(machine), testing::ideal_profile()}, flows);
}

TEST_CASE("Flows into one NIC share it") {
  // At 50 GB/s, 100 MB are left of the first flow when the second starts; the two then take 4 ms for 100 MB each.
  const TrafficResult result =
      traffic(R"("gpu": "h100-sxm", "nodes": 3)",
              {{0, 16, Bytes(2e8), {}}, {8, 16, Bytes(2e8), sim::microseconds(2000)}, {3, 3, kLarge, {}}});
  CHECK(result.finishes[0].microseconds() == near(6000, 1e-4));
  CHECK(result.finishes[1].microseconds() == near(8000, 1e-4));
  CHECK(result.finishes[2] == sim::Duration());
  CHECK(result.loads[0].utilisation == near(1, 1e-4));
}

TEST_CASE("Host bridges, host memory, the socket link and copy engines saturate") {
  const auto total_gb_s = [](const std::string& machine, const std::vector<TrafficFlow>& flows) {
    return (kLarge * flows.size() / traffic(machine, flows).end).gigabytes_per_second();
  };
  const Profile profile = Profile::guesses();
  const std::vector<TrafficFlow> across = {{0, 2, kLarge}, {1, 3, kLarge}};
  CHECK(total_gb_s(R"("gpu": "rtx-5090", "gpus_per_bridge": 2, "p2p": true)", across) == near(71, 1e-3));
  // A bounced byte is written and then read.
  CHECK(total_gb_s(R"("gpu": "rtx-5090", "memory_channels": 2)", across) ==
        near(2 * 38.4 * profile.get("host.memory_share") / 2, 1e-3));
  CHECK(total_gb_s(R"("gpu": "rtx-5090", "p2p": true, "cpu_sockets": 2)", across) ==
        near(128 * profile.get("host.socket_share", "amd"), 1e-3));
  CHECK(total_gb_s(R"("gpu": "h100-sxm")", {{0, 1, kLarge}, {0, 2, kLarge}}) ==
        near(profile.get("copy.engine_gb_s", "hopper"), 1e-3));
}

TEST_CASE("ECMP hashes collide, by seed, where adaptive routing spreads evenly") {
  std::vector<TrafficFlow> flows(32);
  for (int node = 0; node < 32; ++node) flows[node] = {node, node + 32, kLarge};
  const auto times_alone = [&](const std::string& routing) {
    const TrafficResult result = traffic(R"("gpu": "h100-sxm", "nodes": 64, "gpus_per_node": 1, )" + routing, flows);
    std::vector<long> times;
    for (const sim::Duration finish : result.finishes) times.push_back(std::lround(finish.seconds() / 0.02));
    return times;
  };
  CHECK(times_alone(R"("routing": "adaptive")") == std::vector<long>(32, 1));
  const std::vector<long> hashed = times_alone(R"("routing": "ecmp")");
  CHECK(hashed == times_alone(R"("routing": "ecmp", "routing_seed": 0)"));
  CHECK(hashed != times_alone(R"("routing": "ecmp", "routing_seed": 1)"));
  // A flow has an uplink to itself with probability (31/32)^31.
  int alone = 0;
  for (int seed = 0; seed < 40; ++seed)
    alone += std::ranges::count(times_alone(R"("routing": "ecmp", "routing_seed": )" + std::to_string(seed)), 1);
  CHECK(alone / (40 * 32.0) == Approx(std::pow(31.0 / 32, 31)).margin(0.04));
}

}  // namespace
}  // namespace hopcast::cost_models
