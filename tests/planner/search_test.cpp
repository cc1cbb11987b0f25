#include <nlohmann/json.hpp>

#include "hopcast/planner/search/advice.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::scenario;

SearchResult searched(const Scenario& given, const SearchOptions& options = {}) {
  return search(given, {given.cluster, given.profile}, options);
}

std::string summary(const SearchResult& result) {
  std::string text;
  for (const Prediction& plan : result.plans)
    text += fmt::format("{} {}\n", plan.step.time.picoseconds(), to_json(plan.job).dump());
  for (const int count : result.rejected) text += fmt::format("{} ", count);
  return text;
}

TEST_CASE("Pruning and threads change nothing of the result") {
  for (int seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    const Scenario drawn = testing::random_scenario(seed).scenario;
    const Scenario given = make_scenario(
        drawn.cluster, drawn.profile, drawn.model,
        testing::object(fmt::format(R"("seq_len": 3072, "global_batch": {})", drawn.cluster.gpu_count() / 2)));
    const SearchResult pruned = searched(given, {.top = 3});
    REQUIRE(pruned.plans.size() == 3);
    CHECK(summary(pruned) == summary(searched(given, {.top = 3, .prune = false})));
    CHECK(summary(pruned) == summary(searched(given, {.top = 3, .threads = 1})));
  }
}

TEST_CASE("Plans fit, come in order, and keep the keys that were given") {
  const SearchResult result = searched(scenario(R"("gpu": "a100-sxm-40gb")", "llama-2-7b",
                                                R"("seq_len": 4096, "global_batch": 16, "tp": 2, "zero": 0)"));
  REQUIRE(result.plans.size() > 1);
  CHECK(std::ranges::is_sorted(result.plans, {}, [](const Prediction& plan) { return plan.step.time; }));
  for (const Prediction& plan : result.plans) {
    CHECK(plan.memory.fits());
    CHECK(plan.job.tp == 2);
    CHECK(plan.job.zero == 0);
  }
}

TEST_CASE("Without P2P the best plan does not split tensors") {
  const SearchResult result =
      searched(scenario(R"("gpu": "rtx-4090")", "llama-3.2-3b", R"("seq_len": 2048, "global_batch": 32)"), {.top = 1});
  CHECK(result.plans.at(0).job.tp < 4);
}

TEST_CASE("Tensor-parallel overlap is the default only where a group has P2P") {
  const auto overlaps = [](const std::string& machine, const std::string& keys) {
    return searched(scenario(machine, "llama-3.2-1b", R"("seq_len": 128, "global_batch": 4, )" + keys), {.top = 1})
        .plans.at(0)
        .job.overlap_tp;
  };
  CHECK(overlaps(R"("gpu": "h100-sxm", "nodes": 2)", R"("tp": 8)"));
  CHECK(overlaps(R"("gpu": "gb200", "nodes": 4)", R"("tp": 16)"));
  CHECK_FALSE(overlaps(R"("gpu": "h100-sxm", "nodes": 2)", R"("tp": 16)"));
  CHECK_FALSE(overlaps(R"("gpu": "rtx-4090")", R"("tp": 2)"));
  CHECK(overlaps(R"("gpu": "rtx-4090")", R"("tp": 2, "overlap_tp": true)"));
}

TEST_CASE("When nothing fits, what is advised does") {
  const std::string job = R"("seq_len": 8192, "global_batch": 16)";
  const Scenario given = scenario(R"("gpu": "a100-sxm-40gb")", "qwen3-32b", job);
  const SearchResult result = searched(given);
  REQUIRE(result.plans.empty());
  const Shortfall closest = result.closest.value();
  // 18 bytes a parameter over 8 GPUs.
  CHECK(closest.memory.allocated().count() > 18 * 32.76e9 / 8);
  const std::vector<std::string> advice = what_would_fit(given, closest);
  REQUIRE(advice.size() == 4);
  CHECK(advice[0] == "2 nodes (16 GPUs)");
  CHECK_FALSE(searched(scenario(R"("gpu": "a100-sxm-40gb", "nodes": 2)", "qwen3-32b", job), {.top = 1}).plans.empty());

  const Scenario held = scenario(R"("gpu": "h100-sxm")", "llama-3.1-8b", job + R"(, "tp": 1, "pp": 1, "zero": 0)");
  CHECK(std::ranges::count(what_would_fit(held, searched(held).closest.value()), "leaving zero to the search") == 1);
}

TEST_CASE("Keys that allow no strategy are bad input") {
  CHECK_THROWS_WITH(searched(scenario(R"("gpu": "h100-sxm")", "gpt2", R"("seq_len": 128, "global_batch": 8, "pp": 3)")),
                    testing::contains("test.json: pp:"));
  CHECK_THROWS_WITH(
      scenario(R"("gpu": "a100-sxm-80gb")", "gpt2", R"("seq_len": 128, "global_batch": 8, "precision": "fp8")"),
      testing::contains("no fp8 tensor cores; use bf16"));
  CHECK(scenario(R"("gpu": "v100-sxm")", "gpt2", R"("seq_len": 128, "global_batch": 8)").job.precision ==
        traces::Precision::fp16);
}

}  // namespace
}  // namespace hopcast::planner
