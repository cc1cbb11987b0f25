#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "hopcast/planner/search/bound.hpp"
#include "hopcast/planner/search/floor.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "tests/planner/random/random_scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::near;
using testing::random_scenario;
using testing::seed_count;

std::map<std::string, LinkUse> by_kind(const Replay& step) {
  std::map<std::string, LinkUse> links;
  for (const LinkUse& link : step.links) links[link.kind] = link;
  return links;
}

Replay replayed(const Scenario& given, Fidelity fidelity) {
  return predict(given, {given.cluster, given.profile}, given.job, fidelity, false).step;
}

// What is out of the ordinary in a scenario.
std::vector<std::string> traits_of(const testing::RandomScenario& drawn) {
  const auto& [given, prediction, description] = drawn;
  const traces::Job& job = given.job;
  std::vector<std::string> traits = {job.framework.name, std::string(name_of(job.phase))};
  const auto add = [&](std::string_view trait, bool holds) {
    if (holds) traits.emplace_back(trait);
  };
  add(name_of(job.exchange.backend), job.ep > 1);
  add(name_of(job.schedule), job.pp > 1);
  add("fp8", job.precision == traces::Precision::fp8);
  add("latent attention", given.model.latents.kv_rank > 0);
  add("layers that differ", given.model.mixers.size() > 1);
  add("waves", job.ep > 1 && job.expert_waves > 1);
  add("slow GPU", !given.cluster.flaws().gpu_speeds.empty());
  add("degraded link", given.cluster.flaws().links > 0);
  add("mixed nodes", given.cluster.spec().groups.size() > 1);
  add("odd GPU count", given.cluster.gpu_count() % 2 == 1);
  add("empty chunk", std::ranges::count(job.layer_split, 0) > 0);
  add("layers moved", prediction.balance && prediction.balance->layers_moved > 0);
  add("micro-batches moved", prediction.balance && prediction.balance->micro_batches_moved > 0);
  return traits;
}

input::Names everything_to_draw() {
  input::Names wanted = {"megatron-core",
                         "megatron-2021",
                         "fsdp",
                         "fsdp2",
                         "deepseek",
                         "generic",
                         "fp8",
                         "latent attention",
                         "waves",
                         "slow GPU",
                         "degraded link",
                         "mixed nodes",
                         "odd GPU count",
                         "empty chunk",
                         "layers moved",
                         "micro-batches moved",
                         "layers that differ"};
  for (const traces::Key& key : traces::job_keys()) wanted.push_back(key.name);
  wanted.insert(wanted.end(), traces::kBackendNames.begin(), traces::kBackendNames.end());
  wanted.insert(wanted.end(), traces::kScheduleNames.begin(), traces::kScheduleNames.end());
  wanted.insert(wanted.end(), traces::kWorkloadNames.begin(), traces::kWorkloadNames.end());
  return wanted;
}

// Where two causes of a wait end at one instant, either may be blamed, so `blame_share` of the step may differ.
void check_folding(const testing::RandomScenario& drawn, double blame_share) {
  const Shortcuts& taken = drawn.prediction.step.shortcuts;
  const bool is_whole = taken.micro_batches == 0 && taken.replicas == 0 && !taken.links_alike;
  const Replay folded = is_whole ? drawn.prediction.step : replayed(drawn.scenario, Fidelity::complete);
  const Replay plain = replayed(drawn.scenario, Fidelity::unfolded);
  REQUIRE(plain.simulated_ranks == drawn.scenario.cluster.gpu_count());
  CHECK(folded.time.seconds() == near(plain.time.seconds()));
  CHECK(folded.split.communication().seconds() ==
        near(plain.split.communication().seconds(), 1e-7).margin(blame_share * plain.time.seconds()));
  REQUIRE(folded.links.size() == plain.links.size());
  for (const LinkUse& link : folded.links) {
    CHECK(link.carried.count() == near(by_kind(plain)[link.kind].carried.count(), 1e-6));
    CHECK(link.utilisation == near(by_kind(plain)[link.kind].utilisation, 1e-6));
  }
}

void check_sums(const Replay& step) {
  const auto whole = [](const TimeSplit& split) {
    return split.compute + split.communication() + split.of(traces::Axis::input) + split.bubble + split.host;
  };
  CHECK(whole(step.split) / step.time == near(1, 1e-8));
  CHECK(whole(step.critical_path) / step.time == near(1, 1e-8));
  CHECK(step.split.bubble >= sim::Duration());
  for (const LinkUse& link : step.links) CHECK(link.utilisation <= 1);
}

void check_bounds(const Scenario& given, const Prediction& prediction) {
  const cost_models::Platform platform(given.cluster, given.profile);
  PriceBook book(platform);
  const ResolvedJob& resolved = prediction.course;
  const traces::Trace trace =
      generate_trace(given.model, resolved.job, given.cluster.gpu_count(), resolved.arrangement);
  // The search bounds a job whose replicas are dealt different work by its floor alone.
  if (resolved.arrangement.micro_batches.empty())
    CHECK(lower_bound(trace, book).seconds() <= prediction.step.time.seconds());
  Floors floors(given.model, book);
  CHECK(floors.of(given.job).seconds() <= prediction.step.time.seconds());
  CHECK(floors.rough(given.job).seconds() <= prediction.step.time.seconds());
}

TEST_CASE("Whatever is asked for, folded equals unfolded, the parts add up, and the bounds are below") {
  std::set<std::string> seen;
  std::vector<int> seeds(seed_count(300));
  std::iota(seeds.begin(), seeds.end(), 0);
  // About one scenario in 600 moves micro-batches, and this is the first.
  seeds.push_back(627);
  for (const int seed : seeds) {
    const testing::RandomScenario drawn = random_scenario(seed);
    INFO(drawn.description);
    check_folding(drawn, 0.005);
    check_sums(drawn.prediction.step);
    check_bounds(drawn.scenario, drawn.prediction);
    for (const std::string& key : drawn.scenario.job_file.keys()) seen.insert(key);
    for (const std::string& trait : traits_of(drawn)) seen.insert(trait);
  }
  input::Names never_drawn = everything_to_draw();
  std::erase_if(never_drawn, [&](std::string_view name) { return seen.contains(std::string(name)); });
  CAPTURE(never_drawn);
  CHECK(never_drawn.empty());
}

TEST_CASE("The bound of staggered steps leaves out the launch of their first read, as a replay does") {
  const Scenario given = testing::scenario(
      R"("gpu": "rtx-a6000", "intra_node": "nvlink-bridge")",
      R"("hidden": 1536, "heads": 24, "vocab": 32000, "layers": 4, "experts": 12, "expert_ffn_hidden": 1536, "top_k": 4)",
      R"("seq_len": 384, "global_batch": 8, "pp": 2, "ep": 2, "framework": "fsdp", "schedule": "zb2p", "zero": 1,
         "recompute": "full", "gradient_chunk_bytes": "8MiB", "prefetch": 0, "gradient_algorithm": "ring",
         "storage": "object")");
  check_bounds(given, testing::predicted(given));
}

TEST_CASE("Plain jobs fold, and give the same exposed communication when they do") {
  int folded_ranks = 0;
  int all_ranks = 0;
  for (int seed = 0; seed < seed_count(60); ++seed) {
    const testing::RandomScenario drawn = testing::random_plain_scenario(seed);
    INFO(drawn.description);
    check_folding(drawn, 0);
    folded_ranks += drawn.prediction.step.simulated_ranks;
    all_ranks += drawn.scenario.cluster.gpu_count();
  }
  CHECK(folded_ranks < 0.7 * all_ranks);
}

// Returns by what share the steady step differs from the one with every chunk simulated.
double compare_with_chunks(const testing::RandomScenario& drawn) {
  const Replay& steady = drawn.prediction.step;
  const Replay exact = replayed(drawn.scenario, Fidelity::exact);
  // Rebalancing may choose otherwise between two remedies that are nearly equal.
  if (!drawn.prediction.balance) {
    REQUIRE(exact.links.size() == steady.links.size());
    for (const LinkUse& link : exact.links)
      CHECK(link.carried.count() == near(by_kind(steady)[link.kind].carried.count(), 1e-5));
  }
  return std::abs(steady.time / exact.time - 1);
}

TEST_CASE("Steady flows agree with every chunk simulated, within 2%, and move the same bytes") {
  for (int seed = 0; seed < 40; ++seed) {
    const testing::RandomScenario drawn = testing::random_plain_scenario(seed);
    INFO(drawn.description);
    CHECK(compare_with_chunks(drawn) <= 0.02);
  }
}

TEST_CASE("Whatever is asked for, nearly every step is within 2% of its chunks, and all are within 5%") {
  constexpr int kSeeds = 60;
  int close = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    const testing::RandomScenario drawn = random_scenario(seed);
    INFO(drawn.description);
    const double difference = compare_with_chunks(drawn);
    CHECK(difference <= 0.05);
    close += difference <= 0.02 ? 1 : 0;
  }
  CHECK(close >= 0.95 * kSeeds);
}

TEST_CASE("The links carry every byte that the trace sends, and no other") {
  for (int seed = 0; seed < 30; ++seed) {
    const Scenario drawn = testing::random_plain_scenario(seed).scenario;
    // On one NVSwitch, by plain rings, each byte goes up one link and down another.
    const topology::Cluster cluster = testing::cluster(fmt::format(
        R"("gpu": "h100-sxm", "gpus_per_node": {}, "nccl_env": {{"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}})",
        drawn.cluster.gpu_count()));
    const traces::Trace trace = generate_trace(drawn.model, drawn.job, cluster.gpu_count());
    double sent = 0;
    for (const int program : trace.program_of_rank) {
      for (const traces::Call& call : trace.programs[program].calls) {
        for (const traces::Op& op : trace.blocks[call.block].ops) {
          if (const auto* send = std::get_if<traces::Send>(&op.action)) sent += call.times * send->bytes.count();
          const auto* collective = std::get_if<traces::Collective>(&op.action);
          if (collective == nullptr) continue;
          const double n = trace.communicators[collective->communicator].group_size;
          sent += call.times * collective->bytes.count() * (n - 1) / n *
                  (collective->op == traces::CollectiveOp::all_reduce ? 2 : 1);
        }
      }
    }
    const cost_models::Profile profile = testing::ideal_profile();
    CHECK(replay(trace, {cluster, profile}).links.at(0).carried.count() == near(2 * sent, 1e-6));
  }
}

}  // namespace
}  // namespace hopcast::planner
