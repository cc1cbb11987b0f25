#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/tools/render/launch/engine_command.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/shell.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

struct EngineCase {
  std::string deployment;  // the members of its file
  std::string cluster = "dgx-h200:1";
  std::string model = "llama-3.1-8b";
  std::string model_argument = model;
  std::string summary = "A test.";
};

std::string engine_script(const EngineCase& given) {
  std::vector<std::string> warnings;
  const topology::Cluster cluster = testing::preset(given.cluster);
  const cost_models::Profile profile = cost_models::Profile::guesses();
  const cost_models::Platform platform(cluster, profile);
  const traces::Model model = traces::read_model(traces::open_model(given.model, warnings));
  const serving::Load load =
      serving::read_load(testing::object(R"("input_tokens": 1500, "output_tokens": 100, "concurrency": 2)"), warnings);
  const serving::Service service(platform, model, serving::read_deployment(testing::object(given.deployment)),
                                 longest_of(draw_requests(load)));
  return engine_launch_text(service, load, given.model_argument, given.summary);
}

// What bash starts, with each program replaced by a function that prints its GPUs and its words on a line, and then
// any YAML that they name.
std::string started_by(const EngineCase& given, const std::string& variables = "MODEL=m") {
  const testing::TempFolder folder;
  folder.write("serve.sh", engine_script(given));
  folder.write("run.sh", R"sh(
    show() { echo "[$CUDA_VISIBLE_DEVICES] $*$(for word; do [[ $word != *.yaml ]] || { echo; cat "$word"; }; done)"; }
    for name in vllm vllm-router python3 trtllm-serve mpirun; do eval "$name() { show $name \"\$@\"; }"; done
    wait() { builtin wait; }
    source ./serve.sh)sh");
  return testing::output_of_shell("cd " + folder.path() + " && env -i PATH=\"$PATH\" " + variables +
                                  " bash run.sh 2>&1");
}

TEST_CASE("A launch of vLLM has the limits that were simulated, the engine's defaults among them") {
  CHECK(started_by({R"("tp": 2, "max_batch": 48, "weights": "fp8", "kv_dtype": "fp8", "prefix_caching": false)"}) ==
        "[0,1] vllm serve m --tensor-parallel-size 2 --max-num-seqs 48 --max-num-batched-tokens 8192 "
        "--enable-chunked-prefill --max-model-len 2048 --max-cudagraph-capture-size 96 --async-scheduling "
        "--gpu-memory-utilization 0.9 --kv-cache-dtype fp8 --no-enable-prefix-caching --quantization fp8 "
        "--host 127.0.0.1 --port 8000\n");
}

TEST_CASE("Each engine is told of attention DP in its own terms") {
  const auto started = [](const std::string& engine) {
    return started_by({.deployment = R"("attention_dp": 4, "ep": 4, "max_batch": 20, "max_batch_tokens": 2048,
                                        "engine": ")" +
                                     engine + "\"",
                       .model = "qwen3-30b-a3b"});
  };
  CHECK_THAT(started("vllm"), contains("--tensor-parallel-size 1 --data-parallel-size 4 --enable-expert-parallel") &&
                                  contains("--max-num-seqs 20 --max-num-batched-tokens 2048"));
  CHECK_THAT(started("sglang"), contains("--tp-size 4 --dp-size 4 --enable-dp-attention") &&
                                    contains("--max-running-requests 80 --chunked-prefill-size 8192"));
  CHECK_THAT(started("trtllm"), contains("--tp_size 4 --ep_size 4 --max_batch_size 20 --max_num_tokens 2048") &&
                                    contains("\nenable_attention_dp: true\n") &&
                                    contains("batch_sizes: [1, 2, 4, 8, 16, 20]"));
}

TEST_CASE("vLLM is given its GPUs in the order that puts each stage where it was simulated") {
  CHECK_THAT(started_by({R"("tp": 2, "attention_dp": 2, "pp": 2)"}), contains("[0,1,4,5,2,3,6,7] vllm serve"));
}

TEST_CASE("Replicas have their own GPUs and ports, behind a router") {
  const std::string started = started_by({R"("tp": 2, "replicas": 2, "first_gpu": 4, "router": "prefix")"});
  CHECK_THAT(started, contains("[4,5] vllm serve") && contains("[6,7] vllm serve") && contains("--port 8104\n") &&
                          contains("--port 8106\n") && contains("--port 8000 --policy cache_aware") &&
                          contains("--worker-urls http://127.0.0.1:8104 http://127.0.0.1:8106\n"));
}

TEST_CASE("Each node starts its own part of a disaggregated deployment") {
  const auto started = [](const std::string& engine, int node) {
    return started_by(
        {R"("prefill": {"tp": 4}, "decode": {"attention_dp": 16}, "engine": ")" + engine + "\"", "dgx-h200:3"},
        "MODEL=m NODES='a b c' NODE_RANK=" + std::to_string(node));
  };
  CHECK_THAT(started("sglang", 0), contains("[0,1,2,3] python3") && contains("--disaggregation-mode prefill") &&
                                       contains("--disaggregation-bootstrap-port 10000") && !contains("--nnodes") &&
                                       contains("--policy round_robin") &&
                                       contains("--prefill http://a:8100 10000 --decode http://b:8100\n"));
  CHECK_THAT(started("sglang", 2),
             contains("--dist-init-addr b:20000 --nnodes 2 --node-rank 1\n") && !contains("router"));
  CHECK_THAT(started("vllm", 1),
             contains("NixlConnector") && contains("--node-rank 0 --master-addr b") && !contains("--headless"));
  CHECK_THAT(started("vllm", 2), contains("--node-rank 1 --master-addr b") && contains("--headless"));
  CHECK_THAT(started("trtllm", 0), contains("generation_servers:\n  num_instances: 1") && contains("- \"b:8100\""));
  CHECK_THAT(started("trtllm", 1),
             contains("mpirun --bind-to none --host b:8,c:8") && contains("cache_transceiver_config"));
  CHECK(started("trtllm", 2) == "Node 2 has nothing to start.\n");
}

TEST_CASE("A launch asks for the checkpoints that it needs, and starts nothing without them") {
  const EngineCase narrow = {R"("weights": "int4", "speculative_tokens": 2, "acceptance": 0.7, "engine": "trtllm")"};
  CHECK_THAT(engine_script(narrow), contains("MLPs in int4") && !contains("--quantization"));
  CHECK_THAT(started_by(narrow, ""), contains("MODEL: give the checkpoint") && !contains("trtllm-serve"));
  CHECK_THAT(started_by(narrow), contains("DRAFT_MODEL: give the drafter") && !contains("trtllm-serve"));
  CHECK_THAT(started_by(narrow, "MODEL=m DRAFT_MODEL='$(d)'"), contains("speculative_model_dir: |-\n    $(d)"));
}

TEST_CASE("A model's name and a summary stay text in a launch") {
  const testing::TempFolder folder;
  const std::string name = folder.path() + "/it's $(echo a) }\necho b";
  std::filesystem::create_directory(name);
  const std::string started = started_by({.model_argument = name, .summary = "One.\necho c"}, "");
  CHECK(started.starts_with("[0] vllm serve " + name + " --tensor-parallel-size 1 "));
  CHECK(started.ends_with("--port 8000\n"));
}

TEST_CASE("What an engine cannot be told is refused at its key") {
  const auto [members, refusal] = GENERATE(table<std::string, std::string>({
      {R"("tp": 4, "ep": 2)", "ep: vLLM splits every expert or none"},
      {R"("kv_dtype": "fp4")", "kv_dtype: vLLM has"},
      {R"("tp": 4, "ep": 4, "moe_backend": "deepep")", "moe_backend: vLLM exchanges tokens only"},
      {R"("chunked_prefill": false, "max_batch_tokens": 1550)", "use at least 1600"},
      {R"("prefill": {"pp": 2}, "decode": {})", "prefill.pp: vLLM's NIXL"},
      {R"("tp": 4, "pp": 3)", "pp: an instance would have 8 of its GPUs on node 0 and 4 on node 1"},
      {R"("engine": "sglang", "host_cache_gib": 2)", "host_cache_gib: SGLang needs this to be larger"},
      {R"("engine": "sglang", "pp": 2, "speculative_tokens": 1, "acceptance": 0.5)", "pp: SGLang does not speculate"},
      {R"("engine": "sglang", "attention_dp": 4, "ep": 4, "moe_backend": "all-to-all")", "moe_backend: SGLang has"},
      {R"("engine": "trtllm", "tp": 2, "attention_dp": 2)", "tp: TensorRT-LLM's attention"},
      {R"("engine": "trtllm", "prefill": {}, "decode": {}, "router": "random")", "router: TensorRT-LLM's has"},
  }));
  CHECK_THROWS_WITH(engine_script({members, "dgx-h200:2", "qwen3-30b-a3b"}), contains(refusal));
}

}  // namespace
}  // namespace hopcast::tools
