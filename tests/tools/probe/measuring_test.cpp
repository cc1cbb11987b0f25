// What the probe measures, and what `calibrate` makes of it.
#include <map>
#include <set>

#include "tests/tools/probe/emulated.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("Without a GPU nothing is shown as measured") {
  const testing::TempFolder folder;
  const std::string absent = folder.write("probe", "#!/bin/sh\nexit 2\n");
  std::filesystem::permissions(absent, std::filesystem::perms::owner_all);
  for (const std::string& probe : {absent, folder.path() + "/missing"}) {
    const Outcome outcome =
        hopcast("validate --cluster rtx-4090-x4 --model llama-3.2-1b --seq-len 2k --global-batch 8 --probe " + probe);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
  }
}

#ifdef HOPCAST_EMULATED_PROBE

TEST_CASE("The probe checks every result, and says what the machine cannot do", "[threads]") {
  const Emulation probe;
  probe.require_success("", "");
  for (const char* list : {"copies", "accesses", "kernels", "overlaps", "exchanges", "collectives"})
    CHECK(!probe.results()[list].empty());
  CHECK(!probe.results().contains("skipped"));

  probe.require_success("EMULATED_GPUS=1", "");
  CHECK(!probe.results()["loopbacks"].empty());
  CHECK_THAT(probe.results()["skipped"].dump(), contains("there is one GPU"));
  probe.require_success("EMULATED_P2P=0", "--only peers");
  CHECK_THAT(probe.results()["skipped"].dump(), contains("no two GPUs have peer access"));
  CHECK(!json_of("calibrate " + probe.output)["series"].empty());
}

TEST_CASE("The probe notices lost bytes and hangs, and keeps what it finished") {
  const Emulation probe;
  CHECK(probe.run("EMULATED_LOSS=8192", "--only host") == 3);
  CHECK_THAT(probe.log(), contains("wrong data at byte 4096"));
  // The size of one row of the exchange's results, four times.
  CHECK(probe.run("EMULATED_LOSS=32768", "--only moe") == 3);
  CHECK_THAT(probe.log(), contains("gave a wrong result"));
  CHECK(probe.run("EMULATED_HANG=32768", "--only compute,moe --timeout 2") == 3);
  CHECK_THAT(probe.log(), contains("made no progress"));
  CHECK(probe.results()["complete"] == false);
  CHECK(!probe.results()["kernels"].empty());
}

TEST_CASE("In any order of its streams, the probe neither hangs nor gets a wrong result", "[threads]") {
  const Emulation probe;
  for (int seed = 1; seed <= 3; ++seed) {
    const std::string machine = fmt::format("EMULATED_GPUS={} EMULATED_SEED={} ", seed + 1, seed);
    probe.require_success(machine, "--only moe");
    probe.require_success(machine + kSmallDataOnly, "--only collectives");
  }
}

TEST_CASE("Without its waits for events, the exchange gives a wrong result") {
  const Emulation probe;
  CHECK(probe.run("EMULATED_NO_EVENT_WAITS=1", "--only moe") == 3);
  CHECK_THAT(probe.log(), contains("the exchange by host-bounce gave a wrong result"));
}

// On the emulation's clock a copy takes 2 us and moves 25 GB/s, and the host takes 5 us to issue one.
TEST_CASE("A short copy that is timed in a queue takes the link's time and not the host's") {
  const Emulation probe;
  probe.require_success("", "--only host,peers");
  const nlohmann::json copies = probe.results()["copies"];
  std::set<std::string> directions;
  for (const nlohmann::json& copy : copies) {
    if (!copy.value("queued", false)) continue;
    CHECK(copy["time_us"].get<double>() == testing::near(2 + copy["size"].get<double>() / 25e3, 1e-5));
    directions.insert(copy["from"].get<std::string>() + " " + copy["to"].get<std::string>());
  }
  CHECK(directions == std::set<std::string>{"host gpu0", "gpu0 host", "gpu0 gpu1"});
}

// The emulation sustains 50 GFLOP/s. It is faster for half a second, and on weights that are in its cache.
TEST_CASE("GEMMs are timed at the rate that lasts, on weights from memory, in each type that the GPU has") {
  const Emulation probe;
  const auto speed_ups = [&](const std::string& settings, const std::string& arguments) {
    probe.require_success(settings, "--only compute " + arguments);
    std::map<std::string, double> fastest;
    const nlohmann::json kernels = probe.results()["kernels"];
    for (const nlohmann::json& gemm : kernels) {
      if (!gemm.contains("m")) continue;
      const double flops = 2 * gemm["m"].get<double>() * gemm["n"].get<double>() * gemm["k"].get<double>();
      double& most = fastest[gemm["precision"]];
      most = std::max(most, std::round(100 * flops / 50e3 / gemm["time_us"].get<double>()) / 100);
    }
    return fastest;
  };
  CHECK(speed_ups("", "--settle 1") == std::map<std::string, double>{{"bf16", 1}, {"fp16", 1}, {"fp8", 1}});
  CHECK(speed_ups("", "--settle 0").at("bf16") == 1.5);
  CHECK(speed_ups("EMULATED_CAPABILITY=75", "--settle 1") == std::map<std::string, double>{{"fp16", 1}});
  CHECK_THAT(probe.results()["skipped"].dump(), contains("no bf16 tensor cores"));
  CHECK(!probe.results()["overlaps"].empty());
}

TEST_CASE("Collectives are fitted under the settings that they ran with", "[large]") {
  const Emulation probe;
  probe.require_success("NCCL_PROTO=LL NCCL_IB_TC=41 NCCL_RUNTIME_CONNECT=1", "--only collectives");
  CHECK(probe.results()["nccl_env"]["NCCL_PROTO"] == "LL");
  CHECK(probe.results()["nccl_env"]["NCCL_IB_TC"] == "41");
  CHECK(probe.results()["forced_env"]["NCCL_RUNTIME_CONNECT"] == "0");
  CHECK(json_of("calibrate " + probe.output)["clusters"][0]["nccl_env"] == nlohmann::json{{"NCCL_PROTO", "LL"}});
}

TEST_CASE("A slow set-up is not taken for a hang") {
  const Emulation probe;
  probe.write_script("validate --cluster rtx-4090-x4 --gpus 1 --seq-len 16 --global-batch 4 --model " +
                     probe.tiny_model());
  probe.require_success("EMULATED_SET_UP_MS=2500", "--play script.json --timeout 2");
  CHECK(probe.run("EMULATED_SET_UP_MS=60000", "--play script.json --timeout 0.6") == 3);
  CHECK_THAT(probe.log(), contains("made no progress for 3 s"));
}

#endif

}  // namespace
}  // namespace hopcast::tools
