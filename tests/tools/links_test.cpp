// What the commands say of the links that a machine has, or may have.
#include <fmt/core.h>

#include "tests/topology/import/files.hpp"

namespace hopcast::tools {
namespace {

using testing::near;

constexpr const char* kPrefill =
    " --model llama-3.1-70b --phase prefill --seq-len 2k --global-batch 1 --precision fp8 --tp 4";

TEST_CASE("P2P shortens a step on a box of GeForce cards, given what it needs") {
  const std::string command = "compare --cluster rtx-4090-x4 --vary p2p=false,true" + std::string(kPrefill);
  CHECK(json_of(command)["variants"][1]["change"].get<double>() < -0.1);
  CHECK_THAT(hopcast(command).err, contains("patched driver, and NCCL_P2P_LEVEL=SYS"));
}

TEST_CASE("A change that buys nothing says what binds, and one of network what is not modelled") {
  const nlohmann::json answer = json_of(
      "compare --cluster dgx-h100:2 --model llama-3.1-8b --seq-len 4k --global-batch 256 --tp 1 --pp 1 --zero 1 --vary "
      "network=infiniband,roce");
  CHECK_THAT(answer["variants"][1]["cause"].get<std::string>(), contains("it is still limited by arithmetic"));
  CHECK_THAT(answer["caveat"].get<std::string>(), contains("Congestion control"));
}

TEST_CASE("An assumed PCIe wiring gives the range over the usual ones") {
  const std::string command = "collective --sizes 1G --cluster ";
  const nlohmann::json wiring = json_of(command + "rtx-4090-x4")["wiring"];
  const double on_one_switch_us =
      json_of(command + "rtx-4090-x4 --set cluster.gpus_per_switch=4")["points"][0]["time_us"];
  CHECK(wiring["range_s"][1].get<double>() == near(on_one_switch_us / 1e6, 1e-6));
  CHECK_THAT(hopcast(command + "rtx-4090-x4").out, contains("`hopcast topology"));
  CHECK(!json_of(command + "dgx-h100").contains("wiring"));
  CHECK(!json_of(command +
                 "rtx-4090-x4 --set cluster.gpus_per_switch=0 --set cluster.cpu=rome --set cluster.cpu_sockets=1")
             .contains("wiring"));
}

TEST_CASE("Where a faster link makes NCCL choose worse, the answer says so") {
  const auto command = [](int generation) {
    return fmt::format(
        R"(collective --op all_gather --sizes 1M --cluster {{"gpu":"h20","gpus_per_node":6,"nics_per_node":1,"nodes":5}} --set cluster.pcie=gen{}x16)",
        generation);
  };
  const nlohmann::json slow_link = json_of(command(4))["points"][0];
  const nlohmann::json fast_link = json_of(command(5))["points"][0];
  REQUIRE(fast_link["time_us"] > slow_link["time_us"]);
  CHECK(fast_link["faster_choice"]["time_us"] <= slow_link["time_us"]);
  CHECK_THAT(hopcast(command(5)).out, contains("NCCL's own choice costs time"));
}

TEST_CASE("Where more NICs slow a step, the comparison names NCCL's two choices") {
  const nlohmann::json slower = json_of(
      R"(compare --cluster {"gpu":"h100-sxm","gpus_per_node":3,"nodes":4,"network":"slingshot"} --model mixtral-8x7b )"
      "--seq-len 2048 --global-batch 12 --pp 6 --gradient-chunk-bytes 64MiB --gradient-algorithm tree --vary "
      "nics_per_node=2,3")["variants"][1];
  REQUIRE(slower["change"] > 0);
  CHECK_THAT(slower["cause"].get<std::string>(), contains("for DP traffic, in place of tree with simple"));
}

TEST_CASE("Symmetric memory draws a warning where NCCL has no kernels for it") {
  CHECK(hopcast("collective --sizes 1M --symmetric --cluster dgx-h100").err.empty());
  CHECK_THAT(hopcast("collective --sizes 1M --symmetric --cluster dgx-h100:2").err, contains("has no effect"));
}

TEST_CASE("Unlike GeForce cards bounce through the host, even with a patched driver") {
  const std::string command =
      "transfer --cluster tests/topology/import/files/mixed_cards.json --set cluster.p2p=true --size 64MiB --from gpu0 "
      "--to gpu1";
  const std::string text = hopcast(command).out;
  CHECK_THAT(text, contains("host-bounce"));
  CHECK_THAT(text, contains("PCIe gen3 x4 to gen4 x16"));
}

TEST_CASE("Sites give the same step whether or not ranks are folded") {
  const std::string command =
      "simulate --cluster dgx-h100:4 --model llama-3.2-1b --seq-len 1k --global-batch 32 --tp 2 --set "
      "cluster.nodes_per_site=2 "
      "--set cluster.site_gbps=100 --set cluster.site_round_trip_ms=2 --pp ";
  for (const char* stages : {"1", "2", "4"}) {
    const double folded = json_of(command + stages)["step_time_s"];
    CHECK(folded == near(json_of(command + stages + " --no-fold")["step_time_s"].get<double>(), 0.02));
  }
}

// As rccl-tests prints it, with the times that are expected of a healthy board, stretched.
std::string rccl_log(double stretch) {
  std::string log =
      "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1 minBytes 1024 maxBytes 1073741824\n"
      "rccl-tests: Version develop:5272cd1\n# Using devices\n";
  for (int gpu = 0; gpu < 8; ++gpu)
    log +=
        fmt::format("#  Rank  {0} Group  0 Pid 100{0} on node0 device  {0} [0000:{0}5:00] AMD Instinct MI300X\n", gpu);
  log +=
      "RCCL version : 2.22.3-HEAD:7d8d67c\nHIP version  : 6.4.43482\n"
      "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
  const nlohmann::json sweep = json_of("collective --cluster mi300x-x8 --sizes 1K:1G");
  for (const nlohmann::json& point : sweep["points"]) {
    const auto bytes = point["bytes"].get<std::int64_t>();
    const double us = stretch * point["time_us"].get<double>();
    const double gb_s = bytes / us / 1000;
    log += fmt::format("{0} {1} float sum -1 {2:.1f} {3:.2f} {4:.2f} 0 {2:.1f} {3:.2f} {4:.2f} 0\n", bytes, bytes / 4,
                       us, gb_s, 1.75 * gb_s);
  }
  return log;
}

TEST_CASE("The output of rocm-smi and rccl-tests is read as NVIDIA's tools' is") {
  const testing::TempFolder folder;
  const std::string mesh = testing::fixture_path("rocm_smi.txt");
  const std::string healthy = folder.write("healthy.log", rccl_log(1));
  CHECK_THAT(hopcast("topology --gpu mi300x " + mesh).out, contains("8 mi300x on an xGMI mesh"));
  CHECK_THAT(hopcast("doctor " + healthy + " " + mesh).out, contains("Verdict  healthy"));
  CHECK_THAT(hopcast("doctor " + folder.write("slow.log", rccl_log(3))).out, contains("UNHEALTHY"));

  std::string broken =
      testing::edited(testing::fixture("rocm_smi.txt"), "GPU0   0            XGMI", "GPU0   0            PCIE");
  CHECK_THAT(hopcast("topology " + folder.write("one_way.txt", broken)).err, contains("the way back is not"));
  broken = testing::edited(broken, "GPU1   XGMI", "GPU1   PCIE");
  CHECK_THAT(hopcast("doctor --gpu mi300x " + folder.write("broken.txt", broken)).out,
             contains("only 6 of 7 xGMI links are up"));

  const nlohmann::json calibrated = json_of("calibrate " + folder.write("late.log", rccl_log(1.2)));
  CHECK(calibrated["clusters"][0]["gpu"] == "mi300x");
  CHECK(calibrated["clusters"][0]["nccl_version"] == "2.22.3");
}

TEST_CASE("A stored profile opens though a constant's range has narrowed since") {
  const testing::TempFolder folder;
  const auto gb_s = [&](int ack_bytes) {
    const std::string profile =
        folder.write("profile.json", fmt::format(R"({{"constants": {{"nvlink.ack_bytes/hopper": {}}}}})", ack_bytes));
    return json_of("collective --cluster dgx-h100 --algorithm ring --sizes 8G --profile " +
                   profile)["points"][0]["busbw_gb_s"]
        .get<double>();
  };
  CHECK(gb_s(30) < gb_s(16));
}

}  // namespace
}  // namespace hopcast::tools
