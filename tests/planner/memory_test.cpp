#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::near;

// GPT-3 175B at tp 8 on 64 GPUs, as in arXiv:2205.05198.
Memory gpt3(const std::string& keys) {
  const Scenario given = testing::scenario(
      R"("gpu": "a100-sxm-80gb", "nodes": 8)", "gpt3-175b",
      R"("seq_len": 2048, "global_batch": 64, "tp": 8, "pp": 8, "framework": "megatron-2021", )" + keys);
  return estimate_memory(given.model, given.job, given.profile, given.cluster);
}

TEST_CASE("Activations follow the formulas of Korthikanti and others") {
  // The first stage holds 8 micro-batches of 12 layers, and each one's output.
  const double sbh = 2048.0 * 12288;
  const double scores = 5.0 * 96 * 2048 / 12288;
  const auto per_layer = [&](const std::string& keys, double output) {
    return (gpt3(keys).stages[0].activations.count() / sbh - 8 * output) / 96;
  };
  CHECK(per_layer(R"("recompute": "none")", 2) == near(10 + 24 / 8.0 + scores / 8));
  CHECK(per_layer(R"("sequence_parallel": true)", 0.25) == near((34 + scores) / 8));
  CHECK(per_layer(R"("sequence_parallel": true, "recompute": "selective")", 0.25) == near(34 / 8.0));
  CHECK(per_layer(R"("recompute": "full")", 2) == near(2));
}

TEST_CASE("A schedule holds as many micro-batches as its formula says") {
  const auto held = [](const std::string& keys, int stage) {
    return gpt3(keys).stages[stage].activations / gpt3(R"("zero": 0)").stages[0].activations * 8;
  };
  CHECK(held(R"("schedule": "1f1b")", 3) == near(8 - 3));
  CHECK(held(R"("schedule": "gpipe")", 3) == near(64));
  CHECK(held(R"("virtual_stages": 3)", 0) == near(8 * (1 + 7.0 / (8 * 3)), 0.02));
}

TEST_CASE("ZeRO-1 shards twelve of a parameter's eighteen bytes") {
  const auto state = [](int zero) {
    const Scenario given = testing::scenario(R"("gpu": "h100-sxm")", "llama-2-7b",
                                             R"("seq_len": 1024, "global_batch": 8, "zero": )" + std::to_string(zero));
    const Memory memory = estimate_memory(given.model, given.job, given.profile, given.cluster);
    CHECK(memory.fits() == (zero == 1));
    return (memory.stages[0].weights + memory.stages[0].gradients + memory.stages[0].optimizer).count() / 6'738'415'616;
  };
  CHECK(state(0) == near(18));
  CHECK(state(1) == near(6 + 12 / 8.0));
}

TEST_CASE("A stage must fit its smallest GPU") {
  const Scenario given = testing::scenario(R"("node_types": [{"gpu": "a100-sxm-80gb"}, {"gpu": "a100-sxm-40gb"}])",
                                           "llama-2-7b", R"("seq_len": 128, "global_batch": 8, "pp": 2, "zero": 0)");
  const Memory memory = estimate_memory(given.model, given.job, given.profile, given.cluster);
  CHECK(memory.stages[0].headroom() > sim::Bytes());
  CHECK(memory.tightest().capacity == sim::gibibytes(40));
  CHECK_FALSE(memory.fits());
}

TEST_CASE("Experts follow `zero` where only they have replicas") {
  const auto memory_with = [](int zero, int nodes) {
    return testing::predicted(
               testing::scenario(
                   fmt::format(R"("gpu": "h100-sxm", "nodes": {})", nodes), "qwen3-30b-a3b",
                   fmt::format(R"("seq_len": 64, "global_batch": 2, "tp": 8, "ep": 2, "zero": {})", zero)))
        .memory.fullest();
  };
  // Unsharded state is the same however many replicas there are.
  CHECK(memory_with(0, 1).optimizer == memory_with(0, 2).optimizer);
  CHECK(memory_with(1, 1).weights == memory_with(0, 2).weights);
  CHECK(memory_with(1, 1).optimizer < memory_with(0, 1).optimizer / 3);
}

}  // namespace
}  // namespace hopcast::planner
