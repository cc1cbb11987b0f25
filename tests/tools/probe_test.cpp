// The probe's own logic on an emulation of CUDA, and the real thing where there is a GPU.
#include <fmt/format.h>
#include <sys/wait.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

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

struct Emulation {
  // Returns the probe's exit status.
  int run(const std::string& settings, const std::string& arguments) const {
    const int status = std::system(fmt::format("{} '{}' --largest 256KiB --repeats 1 --output {} {} 2>{}/log", settings,
                                               HOPCAST_EMULATED_PROBE, output, arguments, folder.path())
                                       .c_str());
    return WEXITSTATUS(status);
  }
  nlohmann::json results() const { return nlohmann::json::parse(input::read_file(output, sim::mebibytes(4))); }
  std::string log() const { return input::read_file(folder.path() + "/log", sim::mebibytes(1)); }

  testing::TempFolder folder;
  std::string output = folder.path() + "/results.json";
};

TEST_CASE("The probe checks every result, and says what the machine cannot do") {
  const Emulation probe;
  REQUIRE(probe.run("EMULATED_GPUS=3", "") == 0);
  for (const char* list : {"copies", "accesses", "kernels", "overlaps", "exchanges", "collectives"})
    CHECK(!probe.results()[list].empty());
  CHECK(!probe.results().contains("skipped"));

  REQUIRE(probe.run("EMULATED_GPUS=1", "") == 0);
  CHECK(!probe.results()["loopbacks"].empty());
  CHECK_THAT(probe.results()["skipped"].dump(), contains("there is one GPU"));
  REQUIRE(probe.run("EMULATED_P2P=0", "--only peers") == 0);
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

TEST_CASE("Every kind of plan can be played, whole or in part") {
  const Emulation probe;
  const std::string model = probe.folder.write(
      "tiny.json",
      R"({"layers": 4, "hidden": 32, "ffn_hidden": 32, "heads": 4, "vocab": 128, "experts": 4, "top_k": 2})");
  const std::string strategy =
      GENERATE(as<std::string>(), "--tp 2", "--pp 2 --virtual-stages 2", "--pp 2 --schedule dualpipe",
               "--zero 3 --offload-optimizer", "--ep 2", "--cp 2");
  const std::string plan = probe.folder.write(
      "plan.json",
      json_of("simulate --cluster rtx-4090-x4 --set cluster.gpus_per_node=2 --seq-len 16 --global-batch 4 --model " +
              model + " " + strategy)
          .dump());
  for (const int gpus : {2, 1}) {
    const std::string validate = fmt::format("validate {} --gpus {}", plan, gpus);
    json_of(fmt::format("{} --script {}/script.json", validate, probe.folder.path()));
    REQUIRE(probe.run("", "--play " + probe.folder.path() + "/script.json") == 0);
    // An emulation is never within 0% of a GPU.
    const Outcome outcome = hopcast(validate + " --tolerance 0 --measured " + probe.output);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.out, contains(gpus == 1 ? "step, in part" : "\nstep  "));
    CHECK((outcome.out.find("other 1 of") != std::string::npos) == (gpus == 1));
  }
}

#else

TEST_CASE("The probe runs on an emulation of CUDA") { testing::report_skip("this build has no CUDA toolkit."); }

#endif

}  // namespace
}  // namespace hopcast::tools
