// The probe plays the scripts of `validate`.
#include "hopcast/validate/runs/verdict.hpp"
#include "tests/planner/random/random_scenarios.hpp"
#include "tests/tools/probe/emulated.hpp"

namespace hopcast::tools {
namespace {

#ifdef HOPCAST_EMULATED_PROBE

// With any one of these in force, a pipeline would hang.
constexpr const char* kUsersEnvironment =
    "CUDA_DEVICE_MAX_CONNECTIONS=1 CUDA_MODULE_LOADING=LAZY CUDA_LAUNCH_BLOCKING=1 NCCL_LAUNCH_ORDER_IMPLICIT=1";

std::string saved_answer(const Emulation& probe, const std::string& name, const std::string& command) {
  return probe.folder.write(name, json_of(command).dump());
}

TEST_CASE("Every kind of plan can be played, whole or in part", "[threads]") {
  const Emulation probe;
  const std::string strategy =
      GENERATE(as<std::string>(), "--tp 2", "--pp 2 --virtual-stages 2", "--pp 2 --schedule dualpipe",
               "--zero 3 --offload-optimizer", "--ep 2", "--cp 2");
  const std::string plan = saved_answer(
      probe, "plan.json",
      "simulate --cluster rtx-4090-x4 --set cluster.gpus_per_node=2 --seq-len 16 --global-batch 4 --model " +
          probe.tiny_model(4) + " " + strategy);
  for (const int gpus : {2, 1}) {
    const std::string validate = fmt::format("validate {} --gpus {}", plan, gpus);
    probe.write_script(validate);
    probe.require_play();
    // An emulation is never within 0% of a GPU.
    const Outcome outcome = hopcast(validate + " --tolerance 0 --measured " + probe.output);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.out, contains(gpus == 1 ? "step, in part" : "\nstep  "));
    CHECK((outcome.out.find("other 1 of") != std::string::npos) == (gpus == 1));
  }
}

// An emulated GEMM waits for the SMs that it asks for, so this also holds waiting receives to those that it leaves
// them.
TEST_CASE("Pipelines play in any order of their streams, whatever the user has exported", "[threads]") {
  const Emulation probe;
  const std::string schedule = GENERATE(as<std::string>(), "--pp 4", "--pp 4 --virtual-stages 2",
                                        "--pp 4 --schedule dualpipev", "--pp 2 --tp 2 --schedule zb1p");
  probe.write_script(fmt::format("validate --cluster rtx-4090-x4 --seq-len 16 --global-batch 8 --model {} {}",
                                 probe.tiny_model(), schedule));
  for (int seed = 1; seed <= 2; ++seed)
    probe.require_play(fmt::format("{} EMULATED_GPUS=4 EMULATED_SEED={}", kUsersEnvironment, seed));
}

TEST_CASE("Whatever is asked for can be played", "[large]") {
  constexpr int kGpus = 8;
  const Emulation probe;
  for (int seed = 0; seed < testing::seed_count(12); ++seed) {
    const testing::RandomScenario drawn = testing::random_scenario(seed);
    INFO(drawn.description);
    probe.folder.write("script.json", validate::script_for({validate::step_validation(drawn.scenario, kGpus)}).dump());
    probe.require_play(fmt::format("EMULATED_GPUS={} EMULATED_SEED={}", kGpus, seed + 1));
    CHECK(!probe.results().contains("skipped"));
  }
}

TEST_CASE("The player's streams wait for each other as the script says") {
  // Each rank sends only after its receive, through a join, so the script can end only if joins do nothing.
  const std::string script = R"({"digest": "x0", "rehearsals": [{"ranks": 2, "communicators": [[[0, 1]], [[1, 0]]],
    "blocks": [[{"kind": "receive", "stream": 1, "group": 1, "bytes": 64}, {"kind": "join", "stream": 0, "other": 1},
                {"kind": "send", "stream": 0, "group": 0, "bytes": 64}],
               [{"kind": "receive", "stream": 1, "group": 0, "bytes": 64}, {"kind": "move", "stream": 1, "bytes": 64},
                {"kind": "join", "stream": 0, "other": 1, "lag": LAG},
                {"kind": "send", "stream": 0, "group": 1, "bytes": 64}]],
    "runs": [{"repeats": 1, "program_of_rank": [0, 1], "programs": [[[0, 1]], [[1, 1]]]}]}]})";
  const Emulation probe;
  const auto write_with_lag = [&](const char* lag) {
    probe.folder.write("script.json", std::string(script).replace(script.find("LAG"), 3, lag));
  };
  write_with_lag("1");
  CHECK(probe.run("EMULATED_STALL_MS=400", "--play script.json") == kEmulatedFault);
  CHECK_THAT(probe.log(), contains("gpu1 is running ncclRecv"));
  probe.require_play("EMULATED_NO_EVENT_WAITS=1");
  // This join leaves out the receive too.
  write_with_lag("2");
  probe.require_play();
}

TEST_CASE("The probe writes over neither its script nor, after a mistake, its earlier results") {
  namespace fs = std::filesystem;
  const Emulation probe;
  probe.require_success("", "--describe");
  const nlohmann::json earlier = probe.results();
  fs::permissions(probe.output, fs::perms::owner_read | fs::perms::owner_write);
  CHECK(probe.run("", "--play ./results.json") == 2);
  CHECK_THAT(probe.log(), contains("would overwrite the script"));
  CHECK(probe.run("", "--play " + probe.tiny_model()) == 2);
  CHECK_THAT(probe.log(), contains("expected a script"));
  CHECK(probe.results() == earlier);
  probe.require_success("", "--describe");
  CHECK(fs::status(probe.output).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("A plan that fits is played within the memory that it needs", "[large]") {
  const std::string job = GENERATE(
      as<std::string>(), "--model llama-3.1-8b --seq-len 2k --zero 1 --overlap-gradients false --recompute full",
      "--model llama-3.1-8b --seq-len 8k --zero 3 --offload-optimizer",
      "--model llama-3.1-70b --seq-len 4k --tp 4 --pp 2", "--model gpt2 --seq-len 1k --zero 0",
      "--model qwen3-30b-a3b --seq-len 4k --ep 8 --moe-backend deepep");
  const Emulation probe;
  const nlohmann::json plan = json_of("simulate --cluster dgx-h100:1 --global-batch 8 " + job);
  const double peak = sim::gibibytes(plan["peak_memory_gib"]).count();
  probe.write_script("validate " + probe.folder.write("plan.json", plan.dump()));
  probe.require_play(fmt::format("EMULATED_GPUS=8 EMULATED_MEMORY={:.0f}", peak));
  CAPTURE(job);
  CHECK(!probe.results().contains("skipped"));
}

TEST_CASE("A plan that cannot be played leaves the others their verdicts", "[threads]") {
  const Emulation probe;
  const std::string simulate = "simulate --cluster rtx-4090-x4 --set cluster.gpus_per_node=2 --pp 2 --global-batch 2 ";
  // Only the last stage has the large GEMM.
  const std::string wide =
      probe.folder.write("wide.json", R"({"layers": 2, "hidden": 32, "ffn_hidden": 32, "heads": 4, "vocab": 65536})");
  const std::string validate =
      fmt::format("validate {} {}", saved_answer(probe, "large.json", simulate + "--seq-len 4k --model " + wide),
                  saved_answer(probe, "small.json", simulate + "--seq-len 16 --model " + probe.tiny_model()));
  probe.write_script(validate);
  probe.require_play("EMULATED_MEMORY=400000000");
  const Outcome outcome = hopcast(validate + " --tolerance 1000 --json --measured " + probe.output);
  CHECK(outcome.status == 1);
  const nlohmann::json answer = nlohmann::json::parse(outcome.out);
  REQUIRE(answer["plans"].size() == 1);
  CHECK(answer["plans"][0]["number"] == 2);
  CHECK_THAT(answer["skipped"][0]["reason"], contains("rank 1: ") && contains("out of memory"));
}

TEST_CASE("An exchange by P2P can follow a plan that used NCCL", "[threads]") {
  const Emulation probe;
  const std::string machine = " --cluster rtx-4090-x4 --set cluster.gpus_per_node=2 --set cluster.p2p=true --model ";
  probe.write_script(fmt::format(
      "validate {} {}",
      saved_answer(probe, "step.json", "simulate --seq-len 16 --global-batch 2" + machine + probe.tiny_model()),
      saved_answer(probe, "layer.json", "moe --tokens 16 --backend aggregated" + machine + probe.tiny_model(4))));
  REQUIRE(probe.json_in("script.json")["rehearsals"][1]["exchanges"][0]["path"] == "p2p");
  probe.require_play();
  CHECK(!probe.results().contains("skipped"));
}

TEST_CASE("A plan for GPUs without bf16 is played in fp16, and other NCCL settings than its own are noticed") {
  const Emulation probe;
  const std::string validate =
      R"(validate --cluster {"gpu":"t4","gpus_per_node":2} --seq-len 16 --global-batch 2 --model )" +
      probe.tiny_model(4);
  probe.write_script(validate);
  probe.require_play("EMULATED_CAPABILITY=75 NCCL_ALGO=Ring NCCL_DEBUG=WARN");
  CHECK(!probe.results().contains("skipped"));
  const std::string warnings = hopcast(validate + " --measured " + probe.output).err;
  CHECK_THAT(warnings, contains("this ran with NCCL_ALGO=Ring") && !contains("NCCL_DEBUG"));
}

#endif

}  // namespace
}  // namespace hopcast::tools
