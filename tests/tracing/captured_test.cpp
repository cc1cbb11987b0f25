// A capture is read and replayed without PyTorch. tests/capture/ has the tests that make captures.
#include "tests/tracing/recordings.hpp"

namespace hopcast::tools {
namespace {

// Of examples/capture/llama.py --layers 4 --pp 2 --micro-batches 2, on 16 ranks.
constexpr const char* kCapturedPipeline = " --trace examples/captured";

// 1 GiB is held. An operator that moves 3 GiB takes 2 GiB more, and the next gives those back.
std::string captured_file(int declared_nodes) {
  constexpr std::uint64_t kGiB = 1 << 30;
  const auto about = [](const std::string& name, const std::string& value) {
    return wire::field(2, wire::field(1, name) + value);
  };
  const auto resize = [](std::uint64_t buffer, std::uint64_t size) {
    return wire::field(
        10, wire::field(1, "memory") + wire::field(10, wire::field(1, wire::varint(buffer) + wire::varint(size))));
  };
  return wire::sized(about("world_size", wire::field(9, 1)) + about("captured_with", wire::field(29, "PyTorch 2.10")) +
                     about("nodes", wire::field(9, declared_nodes)) +
                     about("assumption", wire::field(29, "all is well"))) +
         wire::node(0, 1, resize(1, kGiB)) +
         wire::node(1, 4, wire::attribute("tensor_size", 3 * kGiB) + resize(2, 2 * kGiB)) +
         wire::node(2, 4, wire::attribute("tensor_size", 0) + resize(2, 0));
}

TEST_CASE("A capture's memory and its bytes are as worked by hand") {
  const TempFolder folder;
  const std::string profile = folder.write("profile.json", R"({"constants": {"kernel.memory_share/hopper": 0.8,
      "kernel.elementwise_share/captured": 1, "memory.reserve_gib": 2, "memory.fragmentation": 0.5}})");
  const std::string file = folder.write("capture.0.et", captured_file(3));
  const auto on_gpu_of = [&](double gib) {
    const std::string cluster = folder.write("gpu.json", fmt::format(R"({{"gpus_per_node": 1,
        "gpu": {{"base": "h100-sxm", "memory": "{}GiB", "memory_gb_s": 1000}}}})",
                                                                     gib));
    return json_of(fmt::format("simulate --cluster {} --profile {} --trace {}", cluster, profile, file));
  };
  const nlohmann::json step = on_gpu_of(6.5);
  CHECK(figure(step, "step_time_s") == near(3.0 * (1 << 30) / 800e9, 0.01));
  CHECK(step["peak_memory_gib"] == 3);
  CHECK(figure(step, "headroom_gib") == near(6.5 - 3 - 2 - 1));
  CHECK(step["priced_by_bytes_share"] == 1);
  CHECK(step["assumptions"] == nlohmann::json{"all is well"});
  CHECK(on_gpu_of(5.5)["fits"] == false);
  CHECK_THAT(refusal("trace " + folder.write("cut.0.et", captured_file(4))), contains("it has 3 of its 4 nodes"));
  CHECK_THAT(refusal("trace " + folder.write("bad.0.et", replaced(captured_file(3), "world_size", "wurld_size"))),
             contains("does not give its ranks"));
}

TEST_CASE("A captured pipeline is replayed on all its ranks, folded or not, as the generator would") {
  const std::string line = std::string("simulate --cluster dgx-h100:2") + kCapturedPipeline;
  const nlohmann::json step = json_of(line);
  CHECK(step["warnings"].empty());
  // Each of eight pipelines sends two micro-batches there and back.
  CHECK(message_in(step, "send", 64 << 20)["calls"] == 8 * 2 * 2);
  CHECK(figure(json_of(line + " --no-fold"), "step_time_s") == near(figure(step, "step_time_s")));
  const nlohmann::json generated = json_of(
      "simulate --cluster dgx-h100:2 --model llama-3.1-8b --set model.layers=4 --framework fsdp2 --pp 2 --seq-len 8k "
      "--global-batch 16");
  CHECK(figure(generated, "step_time_s") == near(figure(step, "step_time_s"), 0.15));
  CHECK(figure(generated, "peak_memory_gib") == near(figure(step, "peak_memory_gib"), 0.05));
}

TEST_CASE("The manual shows what the captured example prints") {
  const std::string page = text_of("docs/capture.md");
  const std::string opening = "```text\n";
  const std::size_t start = page.find(opening) + opening.size();
  CHECK_THAT(hopcast(std::string("simulate --cluster dgx-h100:2") + kCapturedPipeline).out,
             contains(page.substr(start, page.find("```", start) - start)));
}

TEST_CASE("A capture is priced for each GPU, and refused where it cannot run") {
  const nlohmann::json rows =
      json_of(std::string("compare --cluster dgx-a100:2 --cluster dgx-h100:2 --cluster dgx-1:2 --cluster dgx-h100") +
              kCapturedPipeline)["variants"];
  CHECK(figure(rows[0], "compute_s") > 1.5 * figure(rows[1], "compute_s"));
  CHECK(rows[0]["peak_memory_gib"] == rows[1]["peak_memory_gib"]);
  CHECK_THAT(rows[2]["error"], contains("multiplies in bf16"));
  CHECK_THAT(rows[3]["error"], contains("capture it again with --ranks 8"));
  CHECK_THAT(refusal(std::string("simulate --cluster dgx-h100:4 --ranks all") + kCapturedPipeline),
             contains("--ranks 32"));
  CHECK_THAT(refusal("trace examples/captured/capture.0.et.gz"), contains("file of rank 8 is missing"));
}

}  // namespace
}  // namespace hopcast::tools
