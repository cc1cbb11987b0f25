// Searches, against trying everything and against simulating the whole of what they chose.
#include "hopcast/serving/search/search.hpp"

#include <fmt/core.h>

#include "hopcast/serving/search/offers.hpp"
#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

using testing::near;

Scenario question_of(const std::string& machine, const std::string& model, const std::string& deployment,
                     const std::string& load) {
  std::vector<std::string> warnings;
  return {testing::cluster(machine),
          traces::read_model(model.starts_with('"') ? testing::object(model) : traces::open_model(model, warnings)),
          read_deployment(testing::object(deployment)), testing::load_of(load)};
}

ServingSearch searched(const Scenario& question, const ServingSearchOptions& options = {}) {
  return search_serving(question, testing::hostless_profile(), options);
}

// All its replicas, under the load that the search gave it.
Outcome whole_run(Scenario scenario, const ServingPlan& plan) {
  scenario.cluster = with_node_count(scenario.cluster, nodes_spanned(plan.deployment, scenario.cluster));
  scenario.deployment = plan.deployment;
  scenario.load = plan.load;
  return simulate(scenario, testing::hostless_profile());
}

constexpr const char* kFourCards = R"("gpu": "rtx-4090", "gpus_per_node": 4)";

TEST_CASE("A search for clients finds the best of the layouts that fill the machine") {
  const std::string load = R"("input_tokens": 400, "output_tokens": 30, "concurrency": 8, "requests": 80)";
  const Scenario question = question_of(kFourCards, testing::kSmallDense, R"("router": "least-loaded")", load);
  double best = 0;
  for (const auto& [tp, pp] : {std::pair(1, 1), {2, 1}, {4, 1}, {1, 2}, {1, 4}, {2, 2}}) {
    Scenario by_hand = question;
    by_hand.deployment.pools[0] = {.layout = {.tp = tp, .pp = pp}, .replicas = 4 / (tp * pp)};
    best = std::max(best, simulate(by_hand, testing::hostless_profile()).output_tokens_per_s);
  }
  const ServingSearch found = searched(question);
  REQUIRE(!found.plans.empty());
  CHECK(found.plans[0].outcome.output_tokens_per_s >= 0.99 * best);
  CHECK(whole_run(question, found.plans[0]).output_tokens_per_s ==
        near(found.plans[0].outcome.output_tokens_per_s, 1e-9));
}

TEST_CASE("A search keeps the keys that the deployment gives") {
  const std::string load = R"("input_tokens": 400, "output_tokens": 10, "concurrency": 8, "requests": 40)";
  const ServingSearch found =
      searched(question_of(kFourCards, testing::kSmallDense, R"("tp": 2, "max_batch": 3)", load));
  REQUIRE(found.plans.size() > 1);
  for (const ServingPlan& plan : found.plans) {
    for (const Pool& pool : plan.deployment.pools)
      CHECK(std::pair(pool.layout.tp, pool.max_batch.value_or(0)) == std::pair(2, 3));
  }
}

TEST_CASE("A limit that a lone request misses leaves no plan, and the search says how near a layout comes") {
  const std::string load = R"("input_tokens": 400, "output_tokens": 10, "requests_per_s": 1, "max_tpot_ms": 0.01)";
  const ServingSearch found = searched(question_of(kFourCards, testing::kSmallDense, "", load));
  CHECK(found.plans.empty());
  CHECK(found.layouts == 6);
  CHECK(found.least_tpot > sim::microseconds(10));
}

TEST_CASE("Simulating a few finalists finds a plan within 10% of simulating every candidate", "[large]") {
  testing::Random random(20);
  constexpr std::array kMachines = {R"("gpu": "h100-sxm", "gpus_per_node": 4)", R"("gpu": "l40s", "gpus_per_node": 4)"};
  constexpr std::array kModels = {"llama-3.1-8b", "qwen3-30b-a3b"};
  for (int trial = 0; trial < 4; ++trial) {
    const std::string load = fmt::format(
        R"("input_tokens": {}, "output_tokens": {}, "length_spread": 0.5, "max_ttft_ms": {}, "max_tpot_ms": {})",
        random.integer(1000, 6000), random.integer(30, 120), random.integer(1000, 3000), random.integer(20, 60));
    const std::string deployment = fmt::format(R"("engine": "{}")", name_of(testing::kEngines[trial % 3]));
    CAPTURE(trial, load, deployment);
    const Scenario question = question_of(kMachines[trial % 2], kModels[trial / 2], deployment, load);
    const ServingSearch few = searched(question);
    const ServingSearch all = searched(question, {.finalists = 1000});
    REQUIRE(all.plans.size() > few.plans.size());
    CHECK(few.plans.at(0).most_requests_per_s >= 0.9 * all.plans[0].most_requests_per_s);
  }
}

TEST_CASE("A search finds the batch that a trace's shared prefixes allow", "[large]") {
  // All but the last 16 tokens of each prompt are cached, which the estimates do not know.
  std::string lines;
  for (int request = 0; request < 3000; ++request)
    lines += fmt::format(R"({{"timestamp": {}, "input_length": 2064, "output_length": 40, "hash_ids": [1, 2, 3, 4]}})"
                         "\n",
                         100 * request);
  const testing::TempFolder folder;
  const std::string load = fmt::format(R"("request_trace": "{}", "max_ttft_ms": 300, "max_tpot_ms": 30)",
                                       folder.write("trace.jsonl", lines));
  const auto most_rate = [&](const std::string& deployment) {
    return searched(question_of(R"("gpu": "a100-sxm-80gb", "gpus_per_node": 1)", "llama-3.1-8b", deployment, load))
        .plans.at(0)
        .most_requests_per_s;
  };
  CHECK(most_rate("") >= 0.9 * most_rate(R"("max_batch": 1024)"));
}

TEST_CASE("The rate that a search finds is one that clients who never pause also reach", "[large]") {
  const testing::TempFolder folder;
  std::string rows = "Timestamp,Request tokens,Response tokens\n";
  for (int second = 0; second < 200; ++second) rows += fmt::format("{},200,2000\n", second);
  const std::string lengths = R"("input_tokens": 200, "output_tokens": 2000)";
  const std::string machine = R"("gpu": "a100-sxm-80gb", "gpus_per_node": 1)";
  for (const std::string& load : {lengths, fmt::format(R"("request_trace": "{}")", folder.write("short.csv", rows))}) {
    Scenario question = question_of(machine, "llama-3.1-8b", "", load);
    const ServingPlan best = searched(question).plans.at(0);
    question.deployment = best.deployment;
    question.load = testing::load_of(lengths + R"(, "concurrency": 1000, "requests": 20000)");
    CHECK(best.most_requests_per_s == near(simulate(question, testing::hostless_profile()).requests_per_s, 0.07));
  }
}

TEST_CASE("A search refuses a load that does not settle its answer") {
  const auto search_for = [](const std::string& load) {
    searched(question_of(kFourCards, testing::kSmallDense, "", R"("input_tokens": 9, "output_tokens": 9, )" + load),
             {.finds_fewest_gpus = true});
  };
  CHECK_THROWS_WITH(search_for(R"("concurrency": 9, "requests_per_s": 9)"), testing::contains("leave one out"));
  CHECK_THROWS_WITH(search_for(R"("concurrency": 9, "max_tpot_ms": 9)"), testing::contains("max_ttft_ms"));
}

TEST_CASE("The fewest replicas keep within the limits, and one fewer does not", "[large]") {
  const std::string load = R"("input_tokens": 2000, "output_tokens": 100, "natural_lengths": true,
                              "requests_per_s": 60, "max_ttft_ms": 1000, "max_tpot_ms": 30)";
  const Scenario question = question_of(R"("gpu": "a100-sxm-80gb")", "llama-3.1-8b", "", load);
  const ServingSearch found = searched(question, {.finds_fewest_gpus = true});
  REQUIRE(found.plans.size() > 2);
  for (const ServingPlan& plan : found.plans) {
    CHECK(plan.deployment.gpus() >= found.plans[0].deployment.gpus());
    CHECK(whole_run(question, plan).meets(question.load.limits));
    ServingPlan smaller = plan;
    if (plan.deployment.is_disaggregated() || --smaller.deployment.pools[0].replicas == 0) continue;
    CHECK(!whole_run(question, smaller).meets(question.load.limits));
  }
}

TEST_CASE("Some of a large deployment's replicas have the TPOT of all to 5%, and no shorter a TTFT", "[large]") {
  testing::Random random(21);
  for (int trial = 0; trial < 4; ++trial) {
    const int replicas = random.integer(40, 80);
    const std::string layout =
        trial % 2 == 0
            ? fmt::format(R"("replicas": {})", replicas)
            : fmt::format(R"("prefill": {{"replicas": {}}}, "decode": {{"replicas": {}}})", replicas, replicas / 2);
    const std::string load =
        fmt::format(R"("input_tokens": 2000, "output_tokens": 50, "natural_lengths": true, "requests_per_s": {})",
                    replicas * random.integer(2, 5));
    CAPTURE(layout, load);
    const Scenario question =
        question_of(R"("gpu": "a100-sxm-80gb")", "llama-3.1-8b", layout + R"(, "router": "least-loaded")", load);
    const SearchContext context = {question, testing::hostless_profile(), true, {1 << 16, 1 << 17}};
    const ServingPlan plan = Trial(context, question.deployment, sim::seconds(1)).run(question.load);
    REQUIRE(plan.is_simulated_in_part);
    const Outcome whole = whole_run(question, plan);
    REQUIRE((plan.outcome.tpot && whole.tpot));
    CHECK(plan.outcome.tpot.value_or(Latencies()).mean.seconds() ==
          near(whole.tpot.value_or(Latencies()).mean.seconds(), 0.05));
    CHECK(plan.outcome.ttft.p90 >= whole.ttft.p90 * 0.95);
    CHECK(plan.outcome.ttft.p90 <= whole.ttft.p90 * 1.2);
  }
}

TEST_CASE("Eight GPUs at 2.25 an hour make a million tokens for 1 at 5,000 tokens a second") {
  ServingPlan plan = {.outcome = {.output_tokens_per_s = 5000}};
  plan.deployment.pools[0] = {.layout = {.tp = 4}, .replicas = 2};
  CHECK(cost_per_million_tokens(plan, 8 * 2.25).value_or(0) == near(1, 1e-12));
  CHECK(!cost_per_million_tokens(plan, std::nullopt));
}

}  // namespace
}  // namespace hopcast::serving
