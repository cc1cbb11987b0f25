// Traces that others recorded, against the readings in their SOURCES.md.
#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

std::string sample_trace(const std::string& name) { return testing::shared_file("samples/traces/" + name); }

TEST_CASE("A recorded DDP job replays near its own times on its own machine, and faster on NVLink") {
  if (testing::skips_without("samples")) return;
  const std::string file = sample_trace("kineto/ddp_2gpu_rank0.json.gz");
  const nlohmann::json pcie = json_of("simulate --trace " + file + kTwoOnPcie);
  const nlohmann::json nvlink = json_of("simulate --trace " + file + kTwoOnNvlink);
  CHECK(figure(pcie, "step_time_s") == near((0.22244 + 0.21973 + 0.22494) / 3, 0.1));
  CHECK(figure(nvlink, "step_time_s") <= figure(pcie, "step_time_s"));
  int large = 0;
  for (const nlohmann::json& message : pcie["messages"]) {
    // DDP's full buckets. The two others, of 8 and 9 MiB, never ran at even half their rate, so they always waited.
    if (message["op"] != "all_reduce" || message["bytes"] < 25 << 20) continue;
    ++large;
    CHECK(figure(message, "transfer_us") == near(figure(message, "recorded_fastest_us"), 0.25));
    CHECK(figure(message_in(nvlink, "all_reduce", message["bytes"]), "transfer_us") <
          figure(message, "transfer_us") / 2);
  }
  CHECK(large == 3);
}

TEST_CASE("Eight recorded ranks wait for each other in a replay as they did") {
  if (testing::skips_without("samples")) return;
  const std::string folder = sample_trace("kineto/dlrm_8gpu");
  const nlohmann::json replay = json_of("simulate --cluster dgx-1 --trace " + folder);
  for (const char* key : {"step_time_s", "exposed_comm_s", "exposed_late_s", "idle_s"})
    CHECK(figure(replay, key) == near(figure(replay["recorded"], key), 0.1));
}

TEST_CASE("Recorded profiler traces have their stated events, kernels and times") {
  if (testing::skips_without("samples")) return;
  struct Reading {
    const char* name;
    int events;
    int kernels;
    double nccl_ms;
    double first_step_ms;
  };
  for (const Reading& reading : {Reading{"ddp_2gpu_rank0", 40573, 2700, 46.876, 222.44},
                                 {"sampled_128gpu_rank0", 4855, 1154, 396.199, 607.31},
                                 {"sampled_128gpu_rank1", 4720, 1104, 379.053, 607.9},
                                 {"dlrm_8gpu/rank0", 3290, 245, 5.798, 14.46},
                                 {"dlrm_8gpu/rank7", 3250, 246, 1.746, 12.51},
                                 {"deepseek_v3_dualpipe_rank0", 14240, 963, 0, 112.2}}) {
    const std::string file = sample_trace(fmt::format("kineto/{}.json.gz", reading.name));
    CAPTURE(file);
    const nlohmann::json rank = json_of("trace " + file)["recorded_ranks"][0];
    CHECK(rank["events"] == reading.events);
    CHECK(rank["kernels"] == reading.kernels);
    CHECK(1e3 * figure(rank, "nccl_s") == Approx(reading.nccl_ms).margin(0.001));
    CHECK(1e3 * rank["profiler_steps_s"][0].get<double>() == Approx(reading.first_step_ms).margin(0.01));
    CHECK(figure(rank, "comm_s") > 0);
  }
}

TEST_CASE("Recorded traces of every format have their stated calls, and replay") {
  if (testing::skips_without("samples")) return;
  const std::vector<std::pair<std::string, nlohmann::json>> readings = {
      {"chakra/ddp_real.0.et.gz", {{"all_reduce", 5}, {"broadcast", 2}}},
      {"chakra/all_reduce_4npus_1MB", {{"all_reduce", 4}}},
      {"chakra/all_to_all_4npus_1MB", {{"all_to_all", 4}}},
      {"nccl/all_reduce_perf_2gpu.log.gz", {{"all_reduce", 990}}},
      {"nccl/torchtitan_tp2_excerpt.log", {{"all_gather", 3}, {"reduce_scatter", 2}, {"all_reduce", 2}}},
      {"simai/G13B-M1-C02_GPT13B_megatron_tp8_pp1_mbs1_sp_A100.txt",
       {{"all_gather", 161}, {"reduce_scatter", 161}, {"all_reduce", 11}, {"broadcast", 1}}},
      {"simai/L7B-M1-C04_Llama7B_megatron_tp2_pp1_mbs1_A100.txt",
       {{"all_reduce", 139}, {"broadcast", 1}, {"all_gather", 1}, {"reduce_scatter", 1}}}};
  for (const auto& [name, calls] : readings) {
    const std::string file = sample_trace(name);
    CAPTURE(file);
    CHECK(json_of("trace " + file)["calls"] == calls);
    CHECK(figure(json_of("simulate --cluster dgx-a100:2 --trace " + file), "comm_s") > 0);
  }
}

}  // namespace
}  // namespace hopcast::tools
