#include <nlohmann/json.hpp>

#include "hopcast/planner/search/advice.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/planner/search/floor.hpp"
#include "tests/planner/random/random_scenarios.hpp"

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

// The scenario with its strategy left to the search.
Scenario with_strategy_open(const Scenario& drawn) {
  input::Object job = drawn.job_file;
  for (const std::string_view key : searched_keys()) job = job.with(key, "null", "");
  // These hold for one layout only, or make every candidate many simulations.
  for (const char* key : {"layer_split", "shard_group", "optimizer_shards", "gradient_shards", "parameter_shards",
                          "hot_share", "jitter", "deadline_sync"})
    job = job.with(key, "null", "");
  job = job.with("global_batch", std::to_string(drawn.cluster.gpu_count()), "");
  return make_scenario(drawn.cluster, drawn.profile, drawn.model, job);
}

TEST_CASE("Pruning and threads change nothing of the result") {
  constexpr int kMostGpus = 6;  // for which the full search is quick
  // Of dense training, of training with experts, and of serving.
  std::array<int, 3> searches = {};
  const int wanted = testing::seed_count(3);
  for (int seed = 0; std::ranges::min(searches) < wanted; ++seed) {
    const testing::RandomScenario drawn = testing::random_scenario(seed);
    int& count = searches[drawn.scenario.job.serves() ? 2 : drawn.scenario.model.experts.count > 0 ? 1 : 0];
    if (drawn.scenario.cluster.gpu_count() > kMostGpus || count == wanted) continue;
    const Scenario given = with_strategy_open(drawn.scenario);
    INFO(drawn.description);
    const SearchResult pruned = searched(given, {.top = 3});
    CHECK(summary(pruned) == summary(searched(given, {.top = 3, .prune = false})));
    CHECK(summary(pruned) == summary(searched(given, {.top = 3, .threads = 1})));
    if (pruned.plans.size() == 3) ++count;
  }
}

TEST_CASE("A back end that only some stages cannot run is counted alike by any search", "[threads]") {
  // ThunderEP needs its ranks in one node, as the first group of four is and the second is not.
  const Scenario given = scenario(R"("gpu": "l40s", "gpus_per_node": 6, "nodes": 2)",
                                  R"("layers": 4, "hidden": 1024, "heads": 8, "vocab": 8000, "experts": 8, "top_k": 2,
                                     "expert_ffn_hidden": 1024)",
                                  R"("seq_len": 512, "global_batch": 12, "tp": 1, "zero": 1, "schedule": "1f1b",
                                     "framework": "generic")");
  const SearchResult full = searched(given, {.top = 1, .prune = false});
  CHECK(full.rejected[static_cast<int>(Rejection::back_end)] > 0);
  CHECK(summary(full) == summary(searched(given, {.top = 1, .threads = 1})));
  CHECK(summary(full) == summary(searched(given, {.top = 1})));
}

TEST_CASE("A floor does not depend on which job was asked about first") {
  // With data parallelism varying fastest, a tensor group spans the nodes only if there is no pipeline.
  const auto with_stages = [](int stages) {
    return scenario(
        R"("gpu": "h100-sxm", "gpus_per_node": 4, "nodes": 2)", "llama-3.2-1b",
        fmt::format(R"("seq_len": 512, "global_batch": 8, "rank_order": "dp-tp", "tp": 2, "pp": {})", stages));
  };
  const Scenario given = with_stages(2);
  const cost_models::Platform platform(given.cluster, given.profile);
  PriceBook book(platform);
  Floors floors(given.model, book);
  floors.of(with_stages(1).job);
  CHECK(floors.of(given.job) == Floors(given.model, book).of(given.job));
}

TEST_CASE("A floor times a slow GPU with its own links") {
  // In this mesh GPUs 2 and 3 have twice the NVLinks between them that 0 and 1 have.
  const Scenario given = scenario(R"("gpu": "v100-sxm", "slow_gpus": {"gpu2": 0.9})", "llama-3.2-1b",
                                  R"("seq_len": 4096, "global_batch": 4, "tp": 2, "phase": "prefill")");
  const cost_models::Platform platform(given.cluster, given.profile);
  PriceBook book(platform);
  CHECK(Floors(given.model, book).of(given.job) <= predict(given, book, given.job).step.time);
}

TEST_CASE("A floor counts recomputation, the loss and the pipeline's filling under paired passes") {
  for (const char* schedule : {"1f1b", "dualpipev"}) {
    const Scenario given = scenario(
        R"("gpu": "h100-sxm")",
        R"("layers": 8, "hidden": 4096, "heads": 32, "vocab": 128000, "experts": 8, "top_k": 2, "expert_ffn_hidden": 4096)",
        fmt::format(R"("seq_len": 8192, "global_batch": 32, "pp": 2, "ep": 4, "overlap_ep": true, "schedule": "{}",
                       "recompute": "full", "recompute_share": 0.75, "framework": "generic")",
                    schedule));
    const cost_models::Platform platform(given.cluster, given.profile);
    PriceBook book(platform);
    const double share = Floors(given.model, book).of(given.job) / predict(given, book, given.job).step.time;
    CAPTURE(schedule);
    CHECK(share <= 1);
    // A looser one would leave the search to bound most candidates of a model with experts.
    CHECK(share > 0.8);
  }
}

TEST_CASE("No micro-batch picked by hand serves faster than the plan") {
  for (const std::string phase : {"prefill", "decode"}) {
    const std::string job = fmt::format(R"("phase": "{}", "seq_len": 512, "global_batch": 16)", phase);
    const std::string machine = R"("gpu": "b200", "gpus_per_node": 4)";
    const sim::Duration planned = searched(scenario(machine, "llama-3.2-1b", job), {.top = 1}).plans.at(0).step.time;
    for (const char* layout : {R"("pp": 4)", R"("pp": 2, "tp": 2)", R"("tp": 4)"}) {
      const Scenario held = scenario(machine, "llama-3.2-1b", job + ", " + layout);
      const sim::Duration best_of_layout = searched(held, {.top = 1}).plans.at(0).step.time;
      CHECK(planned <= best_of_layout);
      for (const int micro_batch : {1, 2, 4, 8, 16}) {
        CAPTURE(phase, layout, micro_batch);
        traces::Job picked = held.job;
        picked.micro_batch = micro_batch;
        CHECK(best_of_layout <= predict(held, {held.cluster, held.profile}, picked).step.time);
      }
    }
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

TEST_CASE("Any schedule can be held while the stages are searched") {
  for (const std::string_view schedule : traces::kScheduleNames) {
    const std::string job = fmt::format(R"("seq_len": 512, "global_batch": 32, "schedule": "{}")", schedule);
    const SearchResult result = searched(
        scenario(R"("gpu": "h100-sxm", "gpus_per_node": 4)", "gpt2", job + R"(, "framework": "generic")"), {.top = 1});
    CHECK(name_of(result.plans.at(0).job.schedule) == schedule);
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
