#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

constexpr const char* kAllReduce = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";

// In ms. Rank 0 computes from 0.11 to 22.11, and rank 1 to 24.11; both then from 26.71 to 27.71, of a step of 28.
// The all-reduces move data from 18.11 to 23.31 and from 24.11 to 26.71, and rank 0 is 2 and 0.8 early for them.
TEST_CASE("A profiler's trace is summarised as worked by hand") {
  const nlohmann::json summary = json_of("trace examples/ddp");
  const nlohmann::json& early = summary["recorded_ranks"][0];
  CHECK(figure(early, "step_time_s") == near(0.028));
  CHECK(figure(early, "compute_s") == near(0.023));
  CHECK(figure(early, "comm_s") == near(0.0106));
  CHECK(figure(early, "late_s") == near(0.0028));
  CHECK(figure(early, "exposed_comm_s") == near(0.0038));
  CHECK(figure(early, "exposed_late_s") == near(0.0008));
  CHECK(figure(early, "idle_s") == near(0.0004));
  CHECK(summary["recorded_ranks"][1]["late_s"] == 0);
  CHECK(figure(summary, "comm_share") == near((10.6 + 7.8) / 2 / 28));
  CHECK(figure(message_in(summary, "all_reduce", 64 << 20), "transfer_us") == near(5200));
  CHECK(figure(message_in(summary, "all_reduce", 64 << 20), "late_us") == near(1000));
  CHECK_THAT(hopcast("trace examples/ddp").out, contains("Rank 1 waits least"));
}

TEST_CASE("The examples of trace run") {
  CHECK_THAT(hopcast("trace --help").out, contains("trace examples/ddp\n") && contains("trace examples/workload.txt"));
  CHECK(json_of("trace examples/workload.txt")["calls"]["all_reduce"] == 14);
}

TEST_CASE("A replay keeps compute and the host, and predicts communication anew") {
  for (const std::string cluster : {kTwoOnPcie, kTwoOnNvlink}) {
    const nlohmann::json replay = json_of("simulate --trace examples/ddp" + cluster);
    const double first = figure(message_in(replay, "all_reduce", 64 << 20), "transfer_us");
    const double second = figure(message_in(replay, "all_reduce", 32 << 20), "transfer_us");
    CHECK(first == near(json_of("collective --op all_reduce --sizes 64M" + cluster)["points"][0]["time_us"], 0.02));
    // The late rank reaches the first at 18.11 ms, and computes beside it for 6 ms. 1.29 ms follow the second.
    CHECK(1e6 * figure(replay, "step_time_s") == near(18110 + std::max(first, 6000.0) + second + 1290, 1e-6));
    CHECK(figure(replay, "compute_s") == near(0.024));
    CHECK(figure(message_in(replay, "all_reduce", 64 << 20), "late_us") == near(1000));
  }
}

TEST_CASE("Ranks that were not recorded copy those that were") {
  const std::string wide = "simulate --trace examples/ddp --cluster dgx-a100:4 --ranks all";
  const nlohmann::json replay = json_of(wide);
  CHECK(message_in(replay, "all_reduce", 64 << 20)["ranks"] == 32);
  CHECK(figure(json_of(wide + " --no-fold"), "step_time_s") == near(figure(replay, "step_time_s")));
  CHECK(figure(json_of(wide + " --set cluster.nic_gbps=10"), "step_time_s") > 1.2 * figure(replay, "step_time_s"));
  CHECK(json_of(std::string("simulate --trace examples/ddp/rank0.json") + kTwoOnNvlink)["late_s"] == 0);
  CHECK_THAT(refusal("simulate --trace examples/ddp --cluster dgx-a100 --set cluster.gpus_per_node=1"),
             contains("the recorded job has 2 ranks"));
  CHECK_THAT(refusal("simulate --trace examples/ddp --cluster dgx-a100 --tp 2"), contains("--tp"));
}

TEST_CASE("A comparison replays one recording on each cluster, and names what changed") {
  const std::string line = " --trace examples/ddp --cluster dgx-a100:2 --ranks all";
  const nlohmann::json rows = json_of("compare" + line + " --vary nic_gbps=200,5")["variants"];
  CHECK(rows[0]["step_time_s"] == json_of("simulate" + line)["step_time_s"]);
  CHECK(rows[1]["step_time_s"] == json_of("simulate" + line + " --set cluster.nic_gbps=5")["step_time_s"]);
  CHECK_THAT(rows[1]["cause"], contains("transfer +"));
  CHECK_THAT(json_of("compare" + line + " --vary nodes=1,4")["summary"], contains("The fastest is nodes 4"));
  CHECK_THAT(
      json_of("compare --trace examples/ddp --cluster dgx-a100 --vary gpus_per_node=2,1")["variants"][1]["error"],
      contains("the recorded job has 2 ranks"));
  CHECK_THAT(refusal("compare" + line + " --vary tp=1,2"), contains("has no 'job'"));
}

TEST_CASE("With one rank of several recorded, a call's excess over the fastest as large is a wait") {
  const TempFolder folder;
  Profiled rank(0, 4);
  rank.step(5, 0, 2000).kernel(kAllReduce, 20, 10, 20, 900, kernel_args("allreduce", 1000, "Float", 4));
  rank.kernel(kAllReduce, 20, 1000, 1010, 700, kernel_args("allreduce", 10, "Float", 4));
  rank.step(6, 2000, 1000).kernel(kAllReduce, 20, 2010, 2020, 300, kernel_args("allreduce", 1000, "Float", 4));
  const nlohmann::json summary = json_of("trace " + rank.save(folder));
  CHECK(figure(summary, "step_time_s") == near(0.0015));
  CHECK(figure(message_in(summary, "all_reduce", 4000), "transfer_us") == near(300));
  CHECK(figure(message_in(summary, "all_reduce", 4000), "late_us") == near(300));
  CHECK(figure(message_in(summary, "all_reduce", 40), "late_us") == near(400));
  CHECK(figure(json_of("trace --step 6 " + folder.path()), "step_time_s") == near(0.001));
  CHECK_THAT(refusal("trace --step 1 " + folder.path()), contains("steps from 5 to 6"));
}

TEST_CASE("Sizes come from the kernel, or from the host's call around its launch") {
  const TempFolder folder;
  Profiled rank(0, 8);
  rank.kernel("ncclDevKernel_AllGather_RING_LL", 20, 10, 20, 50, kernel_args("_allgather_base", 100, "BFloat16", 8));
  rank.range("user_annotation", "nccl:all_reduce", 100, 20, R"("Input Dims":[[30,10]],"Input type":["c10::Half"])");
  rank.kernel(kAllReduce, 20, 110, 120, 50);
  rank.range("cpu_op", "record_param_comms", 200, 20, kernel_args("all_to_allv", 64, "Long", 8));
  rank.kernel("ncclDevKernel_SendRecv", 20, 210, 220, 50);
  const nlohmann::json summary = json_of("trace " + rank.save(folder));
  CHECK(message_in(summary, "all_gather", 1600)["calls"] == 1);
  CHECK(message_in(summary, "all_reduce", 600)["calls"] == 1);
  CHECK(message_in(summary, "all_to_all", 512)["calls"] == 1);
}

TEST_CASE("A list of ranks that the profiler cut short is restored") {
  const TempFolder folder;
  const std::string args = kernel_args("allreduce", 1 << 24, "Float", 4) + R"(,"Process Group Ranks":"{}")";
  const auto transfer = [&](const std::string& ranks) {
    Profiled(0, 32).kernel(kAllReduce, 20, 10, 20, 50, replaced(args, "{}", ranks)).save(folder);
    return figure(json_of("simulate --cluster dgx-h100:4 --trace " + folder.path())["messages"][0], "transfer_us");
  };
  CHECK(transfer("[0, 8, ..., 24]") == transfer("[0, 8, 16, 24]"));
  CHECK(transfer("[0, 8, ..., 24]") > 3 * transfer("[0, 1, 2, 3]"));
}

TEST_CASE("A host that waits for a collective launches what follows when it ends") {
  const TempFolder folder;
  Profiled rank(0, 2);
  rank.step(1, 0, 10500).kernel("before", 7, 0, 10, 990);
  rank.kernel(kAllReduce, 20, 20, 1000, 8000, kernel_args("allreduce", 1 << 20, "Float", 2));
  rank.call("cudaDeviceSynchronize", 30, 8970).kernel("after", 7, 9390, 9400, 1100);
  const nlohmann::json replay = json_of("simulate --trace " + rank.save(folder) + kTwoOnNvlink);
  CHECK(1e6 * figure(replay, "step_time_s") == near(2500 + figure(replay["messages"][0], "transfer_us"), 1e-6));
}

TEST_CASE("A step lasts as long as its kernels do when the host runs ahead") {
  const TempFolder folder;
  Profiled rank(0, 1);
  rank.step(1, 0, 100).kernel("work", 7, 0, 0, 5000).step(2, 100, 100).kernel("work", 7, 110, 5000, 5000);
  for (const std::string which : {"", " --step 2"}) {
    const nlohmann::json replay = json_of("simulate --trace " + rank.save(folder) + which + kTwoOnNvlink);
    CHECK(figure(replay["recorded"], "step_time_s") == near(0.005));
    CHECK(figure(replay, "step_time_s") == near(0.005, 0.01));
  }
}

TEST_CASE("A pipeline's receive waits for its send") {
  const TempFolder folder;
  const std::string group = R"(,"Process Group Name":"3","Process Group Ranks":"[0, 1]",)";
  Profiled(0, 2)
      .step(1, 0, 9000)
      .kernel("stage0", 7, 0, 10, 3990)
      .kernel("ncclDevKernel_SendRecv", 20, 20, 4000, 5000,
              kernel_args("send", 1 << 20, "Half", 2) + group + R"("Dst Rank":1)")
      .save(folder);
  Profiled(1, 2)
      .step(1, 0, 12000)
      .kernel("ncclDevKernel_SendRecv", 20, 0, 10, 8990,
              kernel_args("recv", 1 << 20, "Half", 2) + group + R"("Src Rank":0)")
      .call("cudaStreamWaitEvent", 20, 1)
      .kernel("stage1", 7, 30, 9000, 3000)
      .call("cudaDeviceSynchronize", 40, 11960)
      .save(folder);
  CHECK(figure(json_of("trace " + folder.path())["recorded_ranks"][1], "late_s") == near(0.00399));
  const nlohmann::json replay = json_of("simulate --trace " + folder.path() + kTwoOnNvlink);
  // Rank 0's host spends until 9 ms in the step, whatever its GPU does.
  CHECK(figure(replay, "step_time_s") == near(0.009));
  CHECK(2e6 * figure(replay, "exposed_late_s") == near(3990));
  CHECK(figure(message_in(replay, "send", 2 << 20), "transfer_us") < 100);
}

TEST_CASE("A send's peer is its rank in the job, and one recorded pipeline stands for all") {
  const auto replay_of = [](const std::vector<int>& recorded) {
    const TempFolder folder;
    for (const int rank : recorded) {
      const bool sends = rank < 2;
      const std::string place =
          fmt::format(R"(,"Process Group Name":"{0}","Process Group Ranks":"[{0}, {1}]","{2} Rank":{3})", rank % 2,
                      rank % 2 + 2, sends ? "Dst" : "Src", rank ^ 2);
      Profiled(rank, 4)
          .kernel("ncclDevKernel_SendRecv", 20, 0, 10, 9000,
                  kernel_args(sends ? "send" : "recv", 1 << 20, "Half", 2) + place)
          .call("cudaDeviceSynchronize", 20, 8990)
          .save(folder);
    }
    return json_of("simulate --cluster dgx-a100 --trace " + folder.path());
  };
  for (const nlohmann::json& replay : {replay_of({0, 1, 2, 3}), replay_of({0, 2})}) {
    CHECK(replay["warnings"].empty());
    CHECK(figure(replay, "step_time_s") < 0.0001);
    CHECK(message_in(replay, "send", 2 << 20)["calls"] == 2);
  }
}

TEST_CASE("Recorded compute is rescaled to another GPU where it has shapes, and the answer says where not") {
  const TempFolder folder;
  const std::string product =
      R"("External id":1,"Input Dims":[[8192,8192],[8192,8192]],"Input type":["c10::BFloat16","c10::BFloat16"])";
  const auto record = [&](const std::string& gpu, const std::string& category) {
    Profiled rank(0, 1);
    rank.on(gpu).range(category, "aten::mm", 0, 5, product).kernel("gemm", 7, 1, 10, 4000, R"("External id":1)");
    rank.range(category, "aten::add", 10, 5, R"("External id":2,"Input Dims":[[8192]],"Input type":["float"])");
    rank.kernel("add", 7, 11, 4010, 2000, R"("External id":2)")
        .kernel("custom", 7, 21, 6010, 2000, R"("External id":3)");
    return " --trace " +
           folder.write("rank.json", category.empty() ? replaced(rank.text(), "Input Dims", "Other") : rank.text());
  };
  // Against an A100, this one has half the arithmetic and a quarter of the bandwidth.
  const std::string slower = folder.write("slower.json", R"({"gpus_per_node": 1,
      "gpu": {"base": "a100-sxm-80gb", "fp16_tflops": 156, "watts": 100, "memory_gb_s": 509.75}})");
  const std::string a100 = "NVIDIA A100-SXM4-80GB";
  const nlohmann::json rescaled = json_of("simulate --cluster " + slower + record(a100, "cpu_op"));
  CHECK(figure(rescaled, "compute_s") == near(2 * 0.004 + 4 * 0.002 + 0.002, 0.01));
  CHECK(figure(rescaled, "rescaled_share") == near(0.75));
  CHECK(figure(json_of("simulate --cluster dgx-a100" + record(a100, "cpu_op")), "compute_s") == near(0.008));

  const nlohmann::json shapeless = json_of("simulate --cluster " + slower + record(a100, ""));
  CHECK(figure(shapeless, "compute_s") == near(0.008));
  CHECK_THAT(shapeless["compute_basis"], contains("no shapes were recorded"));
  CHECK_THAT(hopcast("compare --cluster dgx-a100 --cluster dgx-h100" + record("Mystery 9000", "cpu_op")).out,
             contains("Mystery 9000 is not in the catalogue"));
}

TEST_CASE("Communication of unknown size keeps its time, with a warning") {
  const TempFolder folder;
  Profiled rank(0, 2);
  rank.kernel("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 7, 0, 10, 690);
  rank.kernel("void deep_ep::internode::dispatch<8>(int4*)", 7, 5, 700, 300);
  const Outcome outcome = hopcast("simulate --json --trace " + rank.save(folder) + kTwoOnNvlink);
  CHECK_THAT(outcome.err, contains("2 of the calls keep their recorded time"));
  CHECK(figure(nlohmann::json::parse(outcome.out), "exposed_comm_s") == near(0.00099));
}

TEST_CASE("Profiler traces that cannot be one job are refused with the cause") {
  const TempFolder folder;
  const std::string first = "trace examples/ddp/rank0.json ";
  const std::string second = text_of("examples/ddp/rank1.json");
  const auto with = [&](const std::string& old, const std::string& other) {
    return folder.write("other.json", replaced(second, old, other));
  };
  CHECK_THAT(refusal(first + with("\"rank\": 1", "\"rank\": 0")), contains("one file for each rank"));
  CHECK_THAT(refusal(first + with("\"world_size\": 2", "\"world_size\": 4")), contains("a job of 4 ranks"));
  CHECK_THAT(refusal(first + with("Step#1", "Step#2")), contains("shares no ProfilerStep"));
  CHECK_THAT(refusal(first + with("\"kernel\"", "\"cpu_op\"")), contains("ProfilerActivity.CUDA"));
  CHECK_THAT(refusal(first + with("\"dur\": 8000", "\"dur\": -1")), contains("other.json:16: the event 'forward'"));
  CHECK_THAT(refusal(first + "examples/workload.txt"), contains("not of the same format"));
  CHECK_THAT(refusal("simulate --trace examples/ddp/rank0.json " + with("8388608", "8") + kTwoOnNvlink),
             contains("the ranks disagree: call 2"));
  CHECK_THAT(refusal("trace " + folder.write("cut.json", second.substr(0, 2000))), contains("cut short"));
  CHECK_THAT(refusal("trace " + folder.write("both.json", second + second)), contains("more JSON follows"));
}

}  // namespace
}  // namespace hopcast::tools
