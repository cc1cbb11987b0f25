// Tests tagged [threads] also run under ThreadSanitizer. These reach every parallel loop of the program.
#include <future>

#include <tbb/task_arena.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("Every command that uses threads answers as it does on one", "[threads][large]") {
  const std::string cluster = " --cluster dgx-h100:2 --set cluster.gpus_per_node=2 ";
  const std::string dense = cluster + "--model gpt2 --set model.layers=4 --seq-len 128 --global-batch 8 ";
  const std::string sparse =
      cluster + "--model mixtral-8x7b --set model.layers=2 --seq-len 128 --global-batch 8 --zipf 1 ";
  const std::string serving = cluster + R"(--model llama-2-7b --deployment {"tp":1,"pp":1,"max_batch_tokens":64000} )"
                                        R"(--load {"input_tokens":60000,"output_tokens":2})";
  for (const std::string& line :
       {"plan" + sparse + "--top 3", "plan" + sparse + "--phase decode",
        "capacity" + dense + "--tokens 1B --max-gpus 4",
        "compare" + sparse + "--vary nic_gbps=400,100,25 --replan --pp 1",
        "simulate" + sparse + "--ep 4 --moe-backend deepep --explain --jitter 0.1 --jitter-steps 8",
        "tune gradients" + dense, "tune moe" + cluster + "--model mixtral-8x7b --tokens 64",
        std::string("compare --trace examples/ddp --cluster dgx-a100 --vary p2p=true,false"),
        std::string("doctor examples/topo.txt examples/all_reduce.log"),
        std::string("calibrate tests/fuzz/seeds/copy-logs/nvbandwidth.txt"), "plan" + serving}) {
    INFO(line);
    const Outcome together = hopcast(line + " --json");
    REQUIRE(together.status <= 1);
    CHECK(together.out == tbb::task_arena(1).execute([&] { return hopcast(line + " --json").out; }));
  }
}

TEST_CASE("Commands on several threads of one process, as from Python, keep to their own files", "[threads]") {
  const testing::TempFolder folder;
  const auto plan_for = [&](int batch) {
    const std::string path = folder.path() + "/" + std::to_string(batch) + ".json";
    hopcast("plan --cluster rtx-4090-x4 --model gpt2 --seq-len 64 --pp 1 --tp 1 --global-batch " +
            std::to_string(batch) + " --output " + path);
    return input::Object::load(path).count("global_batch", {1, 100});
  };
  std::future<int> other = std::async(std::launch::async, plan_for, 8);
  CHECK(plan_for(4) == 4);
  CHECK(other.get() == 8);
}

}  // namespace
}  // namespace hopcast::tools
