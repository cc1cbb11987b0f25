#include <filesystem>

#include <fmt/core.h>

#include "tests/shell.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

// Runs bash in a folder that has the script as job.sh, with launchers that only say how they were called.
std::string output_of_bash(const std::string& script, const std::string& commands) {
  const testing::TempFolder folder;
  const std::string place = std::filesystem::path(folder.write("job.sh", script)).parent_path();
  folder.write("torchrun", "#!/bin/bash\necho \"torchrun $* queues=$CUDA_DEVICE_MAX_CONNECTIONS\"\n");
  folder.write("srun", "#!/bin/bash\nshift\nSLURM_NODEID=1 exec \"$@\"\n");
  folder.write("scontrol", "#!/bin/bash\nprintf 'first\\nsecond\\n'\n");
  const std::string command = fmt::format("cd {0} && chmod +x * && env -i PATH={0}:/usr/bin:/bin bash {1} 2>&1", place,
                                          folder.write("user.sh", commands));
  return testing::output_of_shell(command);
}

TEST_CASE("An emitted file starts its job when it is run, and only defines it when it is sourced") {
  const std::string command =
      "simulate --cluster dgx-a100:2 --model llama-3.2-1b --seq-len 2k --global-batch 8 --tp 2 --emit megatron";
  const std::string script = hopcast(command).out;
  const std::string run = output_of_bash(script, "NODE_RANK=1 MASTER_ADDR=first bash job.sh --lr 1");
  CHECK_THAT(run, contains("torchrun --nnodes 2 --nproc-per-node 8 --node-rank 1 --master-addr first --master-port "
                           "29500 pretrain_gpt.py --seq-length 2048"));
  CHECK_THAT(run, contains("--mock-data") && contains("--lr 1 queues=1"));
  CHECK_THAT(output_of_bash(script, "bash job.sh"),
             contains("NODE_RANK: give each node its number") && !contains("torchrun"));
  for (const char* use : {"source job.sh", "eval \"$(cat job.sh)\""}) {
    const std::string defined =
        output_of_bash(script, fmt::format("set -eu\n{}\necho \"${{MEGATRON_ARGS[@]}} $UB_SKIPMC\"", use));
    CHECK_THAT(defined, contains("--tensor-model-parallel-size 2") && contains("--disable-bias-linear 1\n"));
    CHECK_THAT(defined, !contains("torchrun") && !contains("--mock-data"));
  }
  const std::string batch = hopcast(command + " --launcher slurm").out;
  CHECK(batch.starts_with("#!/bin/bash\n#SBATCH --nodes=2\n"));
  CHECK_THAT(output_of_bash(batch, "bash job.sh"),
             contains("torchrun --node-rank 1 --nnodes 2 --nproc-per-node 8 --master-addr first"));
}

TEST_CASE("A model's name stays text in an emitted script") {
  const testing::TempFolder folder;
  const std::string model = folder.write(
      "m.json",
      R"json({"name": "a\nEND\necho $(echo broke)", "layers": 2, "hidden": 256, "ffn_hidden": 256, "heads": 2, "vocab": 256})json");
  for (const char* dialect : {"megatron", "deepspeed --launcher torchrun"}) {
    const Outcome outcome = hopcast(
        fmt::format("simulate --cluster dgx-h100 --model {} --seq-len 64 --global-batch 8 --emit {}", model, dialect));
    const std::string output = output_of_bash(outcome.out, "bash job.sh");
    CHECK(output.starts_with("torchrun"));
    CHECK_THAT(output, !contains("broke"));
  }
}

TEST_CASE("simulate warns of each rule that a job breaks, and --emit refuses it unless told not to", "[large]") {
  const std::string job =
      "simulate --cluster dgx-h100:2 --model qwen3-30b-a3b --set model.layers=2 --seq-len 16k --global-batch 2 --tp 4 "
      "--cp 2 --cp-mode all-to-all --ep 8";
  CHECK_THAT(hopcast(job).err, contains("Megatron Core 0.16.1 needs cp to divide each rank's key-value heads"));
  CHECK(json_of(job + " --sequence-parallel false")["broken_rules"].size() == 2);
  CHECK(json_of(job + " --framework generic")["broken_rules"].empty());
  CHECK_THAT(hopcast(job + " --emit megatron").err, contains("this job would not start"));
  CHECK_THAT(hopcast(job + " --emit megatron --no-framework-limits").out,
             contains("NOT start") && contains("--cp-comm-type a2a"));
  const std::string paired =
      "simulate --cluster dgx-h100 --model qwen3-30b-a3b --set model.layers=2 --seq-len 1k --global-batch 16 --ep 8 "
      "--overlap-ep --recompute full";
  CHECK(json_of(paired)["broken_rules"][0]["name"] == "pairs-with-full-recomputation");
  CHECK(json_of(paired + " --framework-version 0.21.0")["broken_rules"].empty());
  CHECK_THAT(hopcast(paired + " --framework-version 0.2").err, contains("checked against 0.16 and 0.21, not '0.2'"));
}

TEST_CASE("Every plan of a search can be launched, and --emit writes the same winner", "[large]") {
  testing::Random random(19);
  for (int trial = 0; trial < 15; ++trial) {
    const auto [framework, emit] =
        std::array{std::pair("", "megatron"), std::pair(" --framework-version 0.21", "megatron"),
                   std::pair(" --framework fsdp2", "torchtitan"),
                   std::pair(" --framework fsdp2 --framework-version 0.5", "torchtitan"),
                   std::pair(" --framework deepspeed", "deepspeed")}
            .at(trial % 5);
    const std::string model = trial % 3 == 0 ? "deepseek-v2-lite" : trial % 3 == 1 ? "llama-3.1-8b" : "qwen3-32b";
    const std::string setting =
        fmt::format(" --cluster {} --model {}", random.pick({"dgx-h100:2", "dgx-a100:2", "dgx-b200"}), model);
    const std::string command = fmt::format("plan{}{} --seq-len {} --global-batch {} --top 4", setting, framework,
                                            random.pick({2048, 8192}), random.pick({8, 16}));
    CAPTURE(command);
    const nlohmann::json plans = json_of(command)["plans"];
    const Outcome written = hopcast(fmt::format("{} --emit {} --json", command, emit));
    CHECK_THAT(written.err, !contains("cannot"));
    CHECK(nlohmann::json::parse(written.out)["plans"][0]["job"] == plans.at(0)["job"]);
    for (const nlohmann::json& plan : plans) {
      const Outcome each = hopcast(fmt::format("simulate{} --job {} --emit {}", setting, plan["job"].dump(), emit));
      INFO(each.err);
      CHECK(plan["broken_rules"].empty());
      CHECK(each.status == 0);
    }
  }
}

TEST_CASE("The gain without the framework's limits is that of the search without them", "[large]") {
  const std::string command =
      "plan --cluster dgx-a100 --model llama-2-7b --set model.layers=16 --seq-len 1k --global-batch 16 --tp 1 --pp 8 "
      "--top 1";
  const nlohmann::json held = json_of(command);
  const nlohmann::json free = json_of(command + " --no-framework-limits")["plans"][0];
  CHECK(held["without_framework_limits"]["step_time_s"] == free["step_time_s"]);
  CHECK(free["step_time_s"] < held["plans"][0]["step_time_s"]);
  CHECK(free["broken_rules"][0]["name"] == "schedule");
  // A key that the user holds is searched with, whatever the rules.
  const Outcome forced = hopcast(command + " --zero 2");
  CHECK(forced.status == 0);
  CHECK_THAT(forced.err, contains("has ZeRO-2 and -3 only without a pipeline"));
}

TEST_CASE("A plan with experts fits under a real router, and gives its time and memory both ways", "[large]") {
  const std::string job =
      " --cluster dgx-h100 --model qwen3-30b-a3b --set model.layers=4 --set model.vocab=1024 --seq-len 4k "
      "--global-batch 32 --tp 1 --pp 1 --cp 1 --ep 8 --zero 1"
      " --micro-batch 4 --moe-backend all-to-all --overlap-ep false --cuda-graphs none --bucket-bytes 0";
  const nlohmann::json even = json_of("simulate" + job);
  const nlohmann::json skewed = json_of("simulate" + job + " --routing learned");
  const nlohmann::json plan = json_of("plan" + job)["plans"][0];
  CHECK(plan["step_time_s"] == even["step_time_s"]);
  CHECK(plan["learned_routing"]["step_time_s"] == skewed["step_time_s"]);
  CHECK(plan["learned_routing"]["peak_memory_gib"] == skewed["peak_memory_gib"]);

  // Some size of GPU holds the job only if the load is even.
  int sizes_between = 0;
  for (double spare = 0; spare < 8; spare += 0.25) {
    const std::string tight = fmt::format("{} --recompute none --set cluster.gpu.memory={:.2f}GiB", job,
                                          even["peak_memory_gib"].get<double>() + spare);
    const bool fits_skewed =
        hopcast("simulate --json --routing learned" + tight).out.find("\"fits\": true") != std::string::npos;
    if (fits_skewed || hopcast("plan --routing balanced" + tight).status != 0) continue;
    ++sizes_between;
    CHECK_THAT(hopcast("plan" + tight).out, contains("Nothing fits") && contains("--routing"));
    break;
  }
  CHECK(sizes_between == 1);
}

TEST_CASE("On many GPUs, each plan's step under learned routing is close to the whole simulation", "[large]") {
  const testing::TempFolder folder;
  const std::string job =
      " --cluster dgx-h100:64 --model qwen3-30b-a3b --set model.layers=4 --set model.vocab=1024 --seq-len 4k "
      "--global-batch 32768 --micro-batch 2 --tp 1 --pp 2 --virtual-stages 1 --cp 1 --ep 8 --zero 1 --recompute none"
      " --moe-backend all-to-all --overlap-ep false --cuda-graphs none --bucket-bytes 0";
  const nlohmann::json plans = json_of("plan" + job + " --top 2 --no-framework-limits")["plans"];
  REQUIRE(plans.size() == 2);
  for (const nlohmann::json& plan : plans) {
    const nlohmann::json whole = json_of("simulate" + job + " --routing learned --no-shortcuts --job " +
                                         folder.write("job.json", plan["job"].dump()));
    CHECK(plan["learned_routing"]["step_time_s"].get<double>() ==
          Approx(whole["step_time_s"].get<double>()).epsilon(0.02));
  }
  CHECK(plans[1]["learned_routing"]["peak_memory_gib"] > plans[1]["peak_memory_gib"]);
}

}  // namespace
}  // namespace hopcast::tools
