#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

using namespace wire;

TEST_CASE("Chakra's nodes run when what they depend on has") {
  const TempFolder folder;
  for (const char* name : {"job.0.et", "job.1.et", "job.2.et", "job.3.et"}) folder.write(name, gathering());
  const std::string line = "simulate --trace " + folder.path() + "/job --cluster ";
  const nlohmann::json hidden = json_of(line + "dgx-h100");
  // comm_size is one rank's part.
  CHECK(message_in(hidden, "all_gather", 4 << 20)["ranks"] == 4);
  CHECK(figure(hidden, "step_time_s") == near(0.008));
  CHECK(hidden["exposed_comm_s"] == 0);

  const nlohmann::json slow = json_of(line + "dgx-h100:4 --set cluster.gpus_per_node=1 --set cluster.nic_gbps=1");
  const double transfer = figure(slow["messages"][0], "transfer_us");
  CHECK(transfer == near(3.0 * (1 << 20) / 125, 0.15));
  CHECK(1e6 * figure(slow, "step_time_s") == near(3000 + transfer));
  CHECK(1e6 * figure(slow, "exposed_comm_s") == near(transfer - 5000));
}

TEST_CASE("Chakra's CPU nodes delay what depends on them, whatever the order of their ids") {
  const TempFolder folder;
  const std::string cpu = attribute("is_cpu_op", 1);
  const auto step = [&](const std::string& nodes) {
    const std::string file = folder.write("job.0.et", header() + nodes);
    return figure(json_of("simulate --cluster dgx-h100 --trace " + file), "step_time_s");
  };
  CHECK(step(compute(1, 1000, cpu) + compute(2, 2000, cpu + after(1)) + compute(3, 4000, after(2))) == near(0.007));
  CHECK(step(compute(1, 1000, cpu + after(3)) + compute(2, 4000, after(1)) + compute(3, 2000, cpu)) == near(0.007));
  CHECK(step(compute(1, 1000, cpu) + compute(2, 4000, after(1)) + compute(3, 2000, cpu + after(1))) == near(0.005));
}

TEST_CASE("Chakra's groups come from a map, or else from who uses them") {
  const TempFolder folder;
  for (int rank = 0; rank < 4; ++rank) {
    const std::string group = field(10, field(1, "pg_name") + field(29, std::to_string(1 + rank % 2)));
    folder.write(fmt::format("job.{}.et", rank), header() + collective(1, 0, 1 << 20, group));
  }
  const nlohmann::json by_use = json_of("trace " + folder.path());
  CHECK(message_in(by_use, "all_reduce", 1 << 20)["ranks"] == 2);
  folder.write("groups.json", R"({"1": [0, 2], "2": [1, 3]})");
  CHECK(json_of("trace " + folder.path()) == by_use);
  folder.write("groups.json", R"({"1": [0, 1], "2": [2, 3]})");
  CHECK_THAT(refusal("trace " + folder.path()), contains("rank 1 calls all_reduce in the group '2'"));
}

TEST_CASE("Ranks that each receive before they send are named in a deadlock") {
  const TempFolder folder;
  for (int rank = 0; rank < 2; ++rank) {
    const std::string size = attribute("comm_size", 64);
    folder.write(fmt::format("job.{}.et", rank), header() + node(1, 6, attribute("comm_src", 1 - rank) + size) +
                                                     node(2, 5, attribute("comm_dst", 1 - rank) + size + after(1)));
  }
  CHECK_THAT(refusal("simulate --cluster dgx-h100 --trace " + folder.path()), contains("wait for each other"));
}

TEST_CASE("Compute that has a count of operations but no time is warned of") {
  const TempFolder folder;
  CHECK_THAT(hopcast("trace " + folder.write("job.0.et", header() + compute(1, 0, attribute("num_ops", 1000)))).err,
             contains("1 of the nodes give num_ops"));
}

TEST_CASE("A damaged Chakra trace is refused with the node or the byte") {
  const TempFolder folder;
  const auto refused = [&](const std::string& bytes) { return refusal("trace " + folder.write("job.0.et", bytes)); };
  CHECK_THAT(refused(gathering().substr(0, 30)), contains("message 3, at byte 24, is cut short"));
  CHECK_THAT(refused(header() + compute(1, 5, after(2))), contains("node 1 depends on node 2, which is not there"));
  CHECK_THAT(refused(header() + compute(1, 5, after(2)) + compute(2, 5, after(1))), contains("cycle"));
  CHECK_THAT(refused(header() + compute(1, 5) + compute(1, 5)), contains("two nodes have the id 1"));
  CHECK_THAT(refused(header() + collective(1, 10, 5)), contains("comm_type 10"));
  CHECK_THAT(refused(header()), contains("no node"));
}

}  // namespace
}  // namespace hopcast::tools
