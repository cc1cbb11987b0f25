// The probe under a launcher, as several real processes.

#include "tests/tools/probe/emulated.hpp"

namespace hopcast::tools {
namespace {

#ifdef HOPCAST_EMULATED_PROBE

namespace fs = std::filesystem;

// Starts a process with each environment, and returns how many failed.
int launch_all(const Emulation& probe, const std::vector<std::string>& environments, const std::string& arguments) {
  std::string line;
  for (const std::string& environment : environments)
    line += fmt::format("{} & started=\"$started $!\"; ", probe.command(environment + " " + kSmallDataOnly, arguments));
  return probe.shell(line +
                     "failed=0; for each in $started; do wait $each || failed=$((failed + 1)); done; exit $failed");
}

std::vector<std::string> under_torchrun(int processes) {
  std::vector<std::string> environments;
  for (int rank = 0; rank < processes; ++rank)
    environments.push_back(fmt::format("RANK={} WORLD_SIZE={} LOCAL_RANK={}", rank, processes, rank % 2));
  return environments;
}

TEST_CASE("Processes meet although their nodes' environments differ", "[threads]") {
  const Emulation probe;
  std::vector<std::string> environments;
  for (int rank = 0; rank < 4; ++rank) {
    // Open MPI starts its daemon on the second node by srun, and MASTER_PORT is not forwarded there.
    const char* of_node =
        rank < 2 ? "MASTER_PORT=29500" : "SLURM_STEP_ID=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0";
    environments.push_back(
        fmt::format("SLURM_JOB_ID=7 {} OMPI_COMM_WORLD_RANK={} OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK={}",
                    of_node, rank, rank % 2));
  }
  const int failed = launch_all(probe, environments, "--only collectives");
  INFO(probe.log());
  REQUIRE(failed == 0);
  CHECK(probe.results()["complete"] == true);
  CHECK(probe.results()["processes_per_node"] == 2);
  CHECK(probe.results()["collectives"][0]["launch"] == "process");
  CHECK(!fs::exists(probe.output + ".meeting"));
}

TEST_CASE("The id of a failed launch is not believed, and only the user can read an id", "[threads]") {
  const Emulation probe;
  const std::vector<std::string> three = under_torchrun(3);
  // The third process never comes, so the others give up with the id in their files.
  CHECK(launch_all(probe, {three[0], three[1]}, "--describe --timeout 0.4") == 2);
  CHECK_THAT(probe.log(), contains("meeting the other processes in " + probe.output + ".meeting made no progress"));
  const fs::path folder = probe.output + ".meeting";
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  int stale_ids = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    CHECK(file.status().permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    stale_ids += file.file_size() > 0 ? 1 : 0;
  }
  REQUIRE(stale_ids > 0);

  // The first process now comes last, so the others have only the stale ids to find.
  const int failed = launch_all(probe, {three[1], three[2], "sleep 0.3; " + three[0]}, "--describe");
  INFO(probe.log());
  CHECK(failed == 0);
  CHECK(!fs::exists(folder));
}

TEST_CASE("Processes do not meet where others can write, or with a rank that makes no sense") {
  const Emulation probe;
  fs::create_directory(probe.output + ".meeting");
  fs::permissions(probe.output + ".meeting", fs::perms::all);
  CHECK(probe.run(under_torchrun(2)[0], "--describe") == 2);
  CHECK_THAT(probe.log(), contains("other users can write in it"));
  CHECK(fs::is_empty(probe.output + ".meeting"));
  CHECK(probe.run("RANK=2 WORLD_SIZE=2 LOCAL_RANK=0", "--describe") == 2);
  CHECK_THAT(probe.log(), contains("RANK: expected a number from 0 to 1, not '2'"));
}

TEST_CASE("Processes play plans of different sizes, and skip one together", "[threads]") {
  const Emulation probe;
  const auto plan = [&](const std::string& name, const std::string& flags) {
    const std::string simulate = "simulate --cluster rtx-4090-x4 --seq-len 16 --global-batch 4 --model ";
    return " " + probe.folder.write(name, json_of(simulate + probe.tiny_model() + " " + flags).dump());
  };
  const std::string validate = "validate --gpus 4" + plan("two.json", "--set cluster.gpus_per_node=2 --pp 2") +
                               plan("fp8.json", "--precision fp8") + plan("four.json", "--pp 2 --tp 2");
  probe.write_script(validate);
  std::vector<std::string> environments = under_torchrun(4);
  environments[3] += " EMULATED_CAPABILITY=80";
  const int failed = launch_all(probe, environments, "--play script.json");
  INFO(probe.log());
  REQUIRE(failed == 0);
  const nlohmann::json answer = nlohmann::json::parse(hopcast(validate + " --json --measured " + probe.output).out);
  CHECK(answer["plans"][0]["gpus"] == 2);
  CHECK(answer["plans"][1]["gpus"] == 4);
  CHECK(answer["skipped"][0]["reason"] == "rank 3 could not set it up");
}

#endif

}  // namespace
}  // namespace hopcast::tools
