#include <cmath>
#include <map>
#include <regex>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/questions/fleet.hpp"
#include "hopcast/planner/questions/tenants.hpp"
#include "hopcast/planner/questions/uncertainty.hpp"
#include "hopcast/planner/questions/upgrades.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::planner {
namespace {

Scenario question(topology::Cluster cluster, const std::string& model, const std::string& job) {
  std::vector<std::string> warnings;
  return make_scenario(std::move(cluster), cost_models::Profile::defaults(),
                       traces::read_model(traces::open_model(model, warnings)), testing::object(job));
}

Prediction answer_to(const Scenario& scenario) {
  return predict(scenario, cost_models::Platform(scenario.cluster, scenario.profile), scenario.job);
}

TEST_CASE("The errors behind ranges and ties are those of the accuracy page") {
  const std::string page = input::read_file("docs/accuracy.md", sim::mebibytes(1));
  const auto left_out = [&](const std::string& figure) {
    std::smatch match;
    REQUIRE(std::regex_search(page, match, std::regex("`training` \\| " + figure + R"( \| [\d.]+ \| ([\d.]+))")));
    return std::stod(match[1]) / 100;
  };
  CHECK(measured_errors().step_time == testing::near(left_out("step time")));
  CHECK(measured_errors().shape == testing::near(left_out("shape")));
}

TEST_CASE("Goodput is that of a run played out with random failures") {
  const Reliability reliability = {0.5, sim::seconds(120), sim::seconds(900)};
  const Goodput expected = goodput(reliability, 8192);
  CHECK(expected.hours_between_failures == testing::near(8766 / 4096.0));
  const auto played = [&](double work) {
    testing::Random random(1);
    const auto next_failure = [&] { return -3600 * expected.hours_between_failures * std::log(1 - random.real(0, 1)); };
    double wall = 0;
    double kept = 0;
    for (int failure = 0; failure < 100'000; ++failure) {
      const double run = next_failure();
      wall += run;
      kept += work * std::floor(std::max(0.0, run - 900) / (work + 120));
    }
    return kept / wall;
  };
  const double work = 3600 * expected.hours_between_checkpoints;
  CHECK(expected.share == testing::near(played(work), 0.005));
  CHECK(played(work) > played(2 * work));
  CHECK(played(work) > played(work / 2));
  CHECK(goodput({}, 8192).share == 1);
}

TEST_CASE("Capacity finds the fewest nodes that a search at every count does") {
  const Scenario scenario = question(testing::preset("dgx-a100"), "llama-3.2-1b",
                                     R"("seq_len": 2048, "global_batch": 480, "pp": 1, "tp": 1)");
  const double tokens = 2e11;
  std::vector<double> days = {sim::kUnlimited};
  for (int nodes = 1; nodes <= 8; ++nodes) {
    const Scenario sized = with_nodes(scenario, nodes);
    days.push_back(sim::kUnlimited);
    if (480 % (8 * nodes) != 0) continue;
    days.back() =
        tokens /
        search(sized, cost_models::Platform(sized.cluster, sized.profile), {.top = 1}).plans.at(0).tokens_per_s / 86400;
  }
  for (const int nodes : {3, 4, 6}) {
    const Frontier frontier =
        size_training(scenario, {.tokens = tokens, .days = 1.001 * days[nodes], .most_gpus = 64}, {});
    const TrainingSize& chosen = frontier.sizes.at(frontier.chosen.value_or(99));
    CHECK(chosen.nodes == nodes);
    CHECK(chosen.days == testing::near(days[nodes]));
  }
  CHECK(!size_training(scenario, {.tokens = tokens, .days = days[6] / 2, .most_gpus = 64}, {}).chosen);
  CHECK(!size_training(scenario, {.tokens = tokens, .gpu_hours = 24 * 8 * days[1] / 2, .most_gpus = 64}, {}).chosen);
}

// The batch divides among 3, 5, 6, 10 and 15 nodes, and among no power of two past 2, so doubling alone goes wrong.
TEST_CASE("Capacity finds the cheapest size that a search at every count does", "[large]") {
  constexpr int kMostNodes = 16;
  const Scenario scenario =
      question(testing::preset("l40s-x8"), "llama-3.2-1b", R"("seq_len": 2048, "global_batch": 240, "cp": 1)");
  const double tokens = 1e11;
  std::map<int, double> days;
  for (int nodes = 1; nodes <= kMostNodes; ++nodes) {
    const Scenario sized = with_nodes(scenario, nodes);
    const SearchResult result = search(sized, cost_models::Platform(sized.cluster, sized.profile), {.top = 1});
    if (!result.plans.empty()) days[nodes] = tokens / result.plans[0].tokens_per_s / 86400;
  }
  for (const int reference : {2, 4, 8, 10, 16}) {
    const double deadline = 1.001 * days.at(reference);
    std::map<double, int> in_time;  // by node-days
    for (const auto& [nodes, time] : days) {
      if (time <= deadline) in_time[nodes * time] = nodes;
    }
    const Frontier frontier = size_training(
        scenario, {.tokens = tokens, .days = deadline, .most_gpus = 8 * kMostNodes, .wants_cheapest = true}, {});
    CHECK(frontier.sizes.at(frontier.chosen.value_or(99)).nodes == in_time.begin()->second);
  }
}

TEST_CASE("Capacity finds a size for a pipeline that no power of two can hold") {
  const Scenario scenario = question(testing::cluster(R"("gpu": "h100-sxm", "gpus_per_node": 1)"), "gpt2",
                                     R"("seq_len": 128, "global_batch": 8, "pp": 3)");
  const Frontier frontier = size_training(scenario, {.tokens = 1e6, .days = 1, .most_gpus = 8}, {});
  CHECK(frontier.sizes.at(frontier.chosen.value_or(99)).gpus == 3);
}

TEST_CASE("Memory bandwidth limits the decoding of one request, and arithmetic a long prefill") {
  const auto step = [](const std::string& phase, const std::string& gpu_keys = "") {
    const std::string gpu = fmt::format(R"("gpu": {{"base": "h100-sxm"{}}}, "gpus_per_node": 1)", gpu_keys);
    const std::string job = fmt::format(R"("phase": "{}", "seq_len": 8192, "global_batch": 1)", phase);
    return answer_to(question(testing::cluster(gpu), "llama-3.1-8b", job)).step;
  };
  CHECK(step("decode").memory_bound_share > 0.95);
  const Replay prefill = step("prefill");
  CHECK(prefill.memory_bound_share < 0.2);
  // Half the bandwidth doubles the memory-bound kernels, and hardly slows the others.
  const Replay starved = step("prefill", R"(, "memory_gb_s": 1675)");
  CHECK(starved.memory_bound() / prefill.memory_bound() == testing::near(2, 0.1));
  CHECK(starved.arithmetic() / prefill.arithmetic() == testing::near(1, 0.02));
}

TEST_CASE("Doubling the NICs saves what a cluster with faster NICs does, and a starved job needs it most") {
  const std::string job = R"("seq_len": 1024, "global_batch": 16, "overlap_gradients": false)";
  const auto on = [&](int gbps) {
    return question(
        testing::cluster(fmt::format(R"("gpu": "h100-sxm", "nodes": 2, "nics_per_node": 1, "nic_gbps": {})", gbps)),
        "llama-3.2-1b", job);
  };
  const std::vector<Upgrade> upgrades = rank_upgrades(on(25), answer_to(on(25)), Fidelity::folded);
  CHECK(upgrades[0].resource.starts_with("NIC"));
  CHECK(std::ranges::find(upgrades, "NIC bandwidth", &Upgrade::resource)->step == answer_to(on(50)).step.time);
}

TEST_CASE("Doubling the arithmetic doubles that of fp4 too") {
  const auto on = [](const std::string& gpu) {
    return question(testing::cluster(fmt::format(R"("gpu": {}, "gpus_per_node": 1)", gpu)), "llama-3.2-1b",
                    R"("seq_len": 8192, "global_batch": 1, "precision": "fp4", "cuda_graphs": "full")");
  };
  const auto rated = [&](int factor) {
    return on(fmt::format(R"({{"base": "b200", "fp16_tflops": {}, "fp8_tflops": {}, "fp4_tflops": {}, "watts": {}}})",
                          500 * factor, 1000 * factor, 2000 * factor, 400 * factor * factor));
  };
  const std::vector<Upgrade> upgrades = rank_upgrades(rated(1), answer_to(rated(1)), Fidelity::folded);
  CHECK(std::ranges::find(upgrades, "GPU arithmetic", &Upgrade::resource)->step == answer_to(rated(2)).step.time);
}

TEST_CASE("Jobs slow each other only through uplinks that they can fill") {
  const auto steps = [](int oversubscription, const std::string& first, const std::string& second,
                        Fidelity fidelity = Fidelity::folded) {
    const topology::Cluster cluster = testing::cluster(fmt::format(
        R"("gpu": "h100-sxm", "gpus_per_node": 1, "nodes": 4, "nic_gbps": 10, "nodes_per_leaf": 2, "oversubscription": {})",
        oversubscription));
    std::vector<Tenant> tenants;
    for (const std::string& text : {first, second}) {
      const std::vector<int> nodes = read_nodes(testing::object(fmt::format(R"("nodes": "{}")", text)), 4);
      tenants.push_back({question(part_of(cluster, nodes), "llama-3.2-1b",
                                  R"("seq_len": 128, "global_batch": 2, "overlap_gradients": false)"),
                         nodes});
    }
    const cost_models::Platform platform(cluster, tenants[0].scenario.profile);
    const TenantSteps result = run_together(tenants, platform, fidelity).tenants[0];
    if (oversubscription == 1)
      CHECK(result.alone.seconds() == testing::near(answer_to(tenants[0].scenario).step.time.seconds(), 0.01));
    return result.together / result.alone;
  };
  CHECK(steps(1, "0,2", "1,3") == testing::near(1, 1e-6));
  CHECK(steps(4, "0-1", "2-3") == testing::near(1, 1e-6));
  // Each alone fills the uplink, and nearly all of its step is traffic.
  CHECK(steps(4, "0-3:2", "1-3:2") == testing::near(2, 0.02));
  CHECK(steps(4, "0,2", "1,3", Fidelity::unfolded) == testing::near(steps(4, "0,2", "1,3"), 1e-6));
  CHECK_THROWS_WITH(steps(1, "0-1", "1-2"), testing::contains("node 1 is taken"));
  CHECK_THROWS_WITH(steps(1, "0-1", "3-4"), testing::contains("0-3"));
}

// github.com/deepseek-ai/profile-data
TEST_CASE("DeepSeek-V3 serves at its published rates") {
  const std::string common = R"("framework": "deepseek", "precision": "fp8", "seq_len": 4096, )";
  const Prediction prefill = answer_to(question(testing::preset("hgx-h800:4"), "deepseek-v3",
                                                common + R"("phase": "prefill", "global_batch": 128, "ep": 32)"));
  const Prediction decode = answer_to(question(testing::preset("hgx-h800:16"), "deepseek-v3",
                                               common + R"("phase": "decode", "global_batch": 16384, "ep": 128)"));
  CHECK(prefill.tokens_per_s / 32 == testing::near(7839, 0.2));
  CHECK(decode.tokens_per_s / 128 == testing::near(2324, 0.2));
  // 128 requests of 4,096 tokens, with 512 + 64 values of two bytes in each of 61 layers.
  CHECK(decode.memory.fullest().kv_cache.count() == testing::near(128.0 * 4096 * 576 * 2 * 61, 0.001));
}

TEST_CASE("Decoding is no faster than reading the weights and the cache, and trades latency for throughput") {
  const Scenario scenario = question(testing::cluster(R"("gpu": "h100-sxm", "gpus_per_node": 1)"), "llama-3.1-8b",
                                     R"("phase": "decode", "seq_len": 4096, "global_batch": 32)");
  const std::vector<Prediction> curve =
      batch_curve(scenario, cost_models::Platform(scenario.cluster, scenario.profile), scenario.job);
  REQUIRE(curve.size() >= 5);
  CHECK(!curve.back().memory.fits());
  for (std::size_t index = 0; index < curve.size(); ++index) {
    const double read = (15e9 + curve[index].job.global_batch * 4096.0 * 32 * 2 * 1024 * 2) / 3.35e12;
    CHECK(curve[index].latency().seconds() > read);
    CHECK(curve[index].latency().seconds() < 2.2 * read);
    if (index > 0) CHECK(curve[index].tokens_per_s > curve[index - 1].tokens_per_s);
  }
  const auto fleet_within = [&](sim::Duration latency) {
    const Fleets fleets = size_serving(scenario, {.tokens_per_s = 1e5, .latency = latency, .most_gpus = 1}, {});
    return fleets.sizes.at(fleets.chosen.value_or(99));
  };
  const Fleet tight = fleet_within(curve[1].latency());
  CHECK(tight.plan.job.global_batch == curve[1].job.global_batch);
  CHECK(tight.gpus() == std::ceil(1e5 / curve[1].tokens_per_s));
  CHECK(fleet_within(sim::seconds(1)).gpus() < tight.gpus());
}

}  // namespace
}  // namespace hopcast::planner
