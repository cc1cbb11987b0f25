#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("A log's calls are sized by count, type and ranks, and replayed one after another") {
  const TempFolder folder;
  const std::string file = folder.write("nccl.log", two_rank_log());
  const nlohmann::json summary = json_of("trace " + file);
  CHECK(summary["step_time_s"].is_null());
  CHECK(message_in(summary, "all_reduce", 4 << 20)["calls"] == 2);
  CHECK(message_in(summary, "all_gather", 4 << 20)["calls"] == 2);
  double alone = 0;
  for (const std::string op : {"all_reduce", "all_gather"})
    alone += figure(json_of("collective --sizes 4M --op " + op + kTwoOnPcie)["points"][0], "time_us");
  CHECK(1e6 * figure(json_of("simulate --trace " + file + kTwoOnPcie), "step_time_s") == near(alone, 0.05));
}

TEST_CASE("A log's groups come from the ids of its communicators") {
  const TempFolder folder;
  const auto step = [&](bool strided) {
    std::string log;
    for (int gpu = 0; gpu < 4; ++gpu) {
      log += log_creation(gpu, 1, gpu, 4, 70) +
             log_creation(gpu, 2, strided ? gpu / 2 : gpu % 2, 2, strided ? gpu % 2 : gpu / 2) +
             log_call(gpu, 2, 2, "AllReduce", 0, 1 << 26);
    }
    return figure(
        json_of("simulate --cluster dgx-h100:2 --set cluster.gpus_per_node=2 --trace " + folder.write("nccl.log", log)),
        "step_time_s");
  };
  CHECK(step(true) > 4 * step(false));
}

TEST_CASE("Sends to every rank are an all-to-all, and counts can pass 2^31") {
  const TempFolder folder;
  std::string log;
  for (int gpu = 0; gpu < 4; ++gpu) {
    for (int peer = 0; peer < 4; ++peer)
      log += log_call(gpu, 1, 4, "Send", 0, 1000, 0, peer) + log_call(gpu, 1, 4, "Recv", 0, 1000, 0, peer);
    log += log_call(gpu, 1, 4, "AllReduce", 1, 1LL << 31);
  }
  const nlohmann::json summary = json_of("trace " + folder.write("nccl.log", log));
  CHECK(message_in(summary, "all_to_all", 4000)["calls"] == 4);
  CHECK(message_in(summary, "all_reduce", 8LL << 30)["calls"] == 4);
}

TEST_CASE("A log that is cut off or damaged says where") {
  const TempFolder folder;
  const std::string log = two_rank_log();
  const Outcome cut = hopcast("trace " + folder.write("nccl.log", log.substr(0, log.rfind("count") + 9)));
  CHECK(cut.status == 0);
  CHECK_THAT(cut.err, contains("nccl.log:6: the last line is cut off"));
  CHECK_THAT(refusal("trace " + folder.write("nccl.log", replaced(log, "datatype 9", "datatype"))),
             contains("nccl.log:3: this AllGather has no valid datatype"));
  CHECK_THAT(refusal("trace " + folder.write("nccl.log", log_creation(0, 1, 0, 2, 7))),
             contains("NCCL_DEBUG_SUBSYS=INIT,COLL"));
}

constexpr const char* kWorkload =
    "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 all_gpus: 8\n2\n"
    "first -1 1000000 ALLGATHER 1048576 2000000 NONE 0 3000000 ALLREDUCE 4194304 100000\n"
    "second -1 4000000 NONE 0 5000000 NONE 0 6000000 ALLREDUCE 8388608 100000\n";

TEST_CASE("A workload waits for its passes' collectives, and overlaps those of its weight gradients") {
  const TempFolder folder;
  const nlohmann::json replay = json_of("simulate --cluster dgx-h100 --trace " + folder.write("job.txt", kWorkload));
  const nlohmann::json gather = message_in(replay, "all_gather", 1 << 20);
  const nlohmann::json last = message_in(replay, "all_reduce", 4 << 20);
  CHECK(gather["ranks"] == 2);
  CHECK(last["ranks"] == 4);
  // The second row's gradient and update hide behind the first row's compute.
  CHECK(1e6 * figure(replay, "step_time_s") ==
        near(21000 + figure(gather, "transfer_us") + figure(last, "transfer_us") + 100));
}

TEST_CASE("A workload without all_gpus fills the cluster") {
  const TempFolder folder;
  const std::string line = "simulate --trace " + folder.write("job.txt", replaced(kWorkload, "all_gpus: 8", ""));
  CHECK(message_in(json_of(line + " --cluster dgx-h100:3"), "all_reduce", 4 << 20)["ranks"] == 12);
  CHECK_THAT(refusal(line + " --cluster dgx-h100 --ranks 3"), contains("a multiple of 2"));
}

TEST_CASE("A damaged workload is refused with the line") {
  const TempFolder folder;
  const auto refused = [&](const std::string& old, const std::string& with) {
    return refusal("trace " + folder.write("job.txt", replaced(kWorkload, old, with)));
  };
  CHECK_THAT(refused("\n2\n", "\n3\n"), contains("ends after 2 of its 3 rows"));
  CHECK_THAT(refused("\n2\n", "\n1\n"), contains("job.txt:4: this row is beyond"));
  CHECK_THAT(refused("ALLGATHER", "ALLGATER"), contains("job.txt:3") && contains("did you mean 'ALLGATHER'"));
  CHECK_THAT(refused(" 8388608 100000\n", " 83"), contains("job.txt:4: a row has 12 fields"));
  CHECK_THAT(refused("all_gpus: 8", "all_gpus: 7"), contains("must divide all_gpus"));
}

}  // namespace
}  // namespace hopcast::tools
