// Each shortcut against the step that is simulated in full.
#include <iostream>

#include "hopcast/planner/search/search.hpp"
#include "tests/planner/random/random_scenarios.hpp"

namespace hopcast::planner {
namespace {

struct Drawn {
  std::string machine;
  std::string job;
  std::string model = "llama-3.2-1b";
};

// A job on 2 or 4 nodes, with so many micro-batches for each replica.
Drawn draw_step(testing::Random& random, int micro_batches) {
  const int nodes = random.pick({2, 4});
  const int tp = random.pick({1, 2, 4});
  const int pp = random.pick({1, 2, 4});
  const int dp = 8 * nodes / tp / pp;
  Drawn drawn = {fmt::format(R"("gpu": "{}", "gpus_per_node": 8, "nics_per_node": 2, "nodes": {})",
                             random.pick({"h100-sxm", "a100-sxm-80gb", "l40s"}), nodes),
                 fmt::format(R"("seq_len": {}, "global_batch": {}, "tp": {}, "pp": {}, "zero": {})",
                             random.pick({1024, 4096}), dp * micro_batches, tp, pp, random.integer(0, 3))};
  if (pp > 1)
    drawn.job += random.pick({R"(, "schedule": "1f1b")", R"(, "schedule": "gpipe")", R"(, "schedule": "zb1p")",
                              R"(, "schedule": "dualpipev")", R"(, "virtual_stages": 2)"});
  if (dp > 1 && random.integer(0, 2) == 0) {
    drawn.model =
        R"("hidden": 2048, "heads": 16, "vocab": 32000, "layers": 16, "experts": 8, "expert_ffn_hidden": 2048, "top_k": 2)";
    drawn.job += R"(, "ep": 2)";
  }
  return drawn;
}

std::string draw_flaws(testing::Random& random) {
  std::string gpus;
  for (int gpu = random.integer(0, 7); gpu < 16; gpu += random.integer(4, 16))
    gpus += fmt::format(R"({}"gpu{}": {})", gpus.empty() ? "" : ", ", gpu, random.integer(50, 95) / 100.0);
  const std::string nic =
      fmt::format(R"("node{}/nic{}": {})", random.integer(0, 1), random.integer(0, 1), random.integer(20, 90) / 100.0);
  const int kinds = random.integer(0, 2);
  return fmt::format(R"(, "slow_gpus": {{{}}}, "degraded_links": {{{}}})", kinds == 0 ? "" : gpus,
                     kinds == 1 ? "" : nic);
}

class Errors {
 public:
  void add(double quick, double full) { errors_.push_back(std::abs(quick / full - 1)); }

  void check(std::string_view what, std::size_t least_count, double usual, double most) {
    REQUIRE(errors_.size() >= least_count);
    std::ranges::sort(errors_);
    const double nine_in_ten = errors_[errors_.size() * 9 / 10 - 1];
    std::cout << fmt::format("{}: of {}, nine in ten are within {:.2f}%, and all within {:.2f}%\n", what,
                             errors_.size(), 100 * nine_in_ten, 100 * errors_.back());
    CHECK(nine_in_ten <= usual);
    CHECK(errors_.back() <= most);
  }

 private:
  std::vector<double> errors_;
};

double wire_bytes(const Replay& step) {
  double bytes = 0;
  for (const LinkUse& link : step.links) bytes += link.carried.count();
  return bytes;
}

template <class Count>
void compare_with_unfolded(const Drawn& drawn, Errors& errors, Count Shortcuts::*taken) {
  CAPTURE(drawn.machine, drawn.model, drawn.job);
  const Scenario given = testing::scenario(drawn.machine, drawn.model, drawn.job);
  const Replay quick = testing::predicted(given).step;
  if (quick.shortcuts.*taken == Count()) return;
  const Replay full = testing::predicted(given, Fidelity::unfolded).step;
  errors.add(quick.time.seconds(), full.time.seconds());
  for (const TimeSplit& split : {quick.split, quick.critical_path})
    CHECK((split.compute + split.communication() + split.bubble + split.host) / quick.time == testing::near(1, 1e-6));
  CHECK(quick.split.compute / full.split.compute == testing::near(1, 0.1));
  CHECK(wire_bytes(quick) == testing::near(wire_bytes(full), 0.01));
}

TEST_CASE("Shortcuts: a long step is what two short ones make it", "[large]") {
  testing::Random random(1);
  Errors errors;
  for (int trial = 0; trial < testing::seed_count(12); ++trial)
    compare_with_unfolded(draw_step(random, random.pick({64, 80})), errors, &Shortcuts::micro_batches);
  errors.check("Short steps", 10, 0.002, 0.02);
}

TEST_CASE("Shortcuts: a flawed machine is as slow as its slowest replica", "[large]") {
  testing::Random random(2);
  Errors errors;
  for (int trial = 0; trial < testing::seed_count(24); ++trial) {
    Drawn drawn = draw_step(random, 24);
    drawn.machine += draw_flaws(random);
    compare_with_unfolded(drawn, errors, &Shortcuts::replicas);
  }
  errors.check("Flaws", 8, 0.01, 0.03);
}

TEST_CASE("Shortcuts: a machine with hashed routes is as slow as its slowest replica", "[large]") {
  testing::Random random(3);
  Errors errors;
  for (int trial = 0; trial < testing::seed_count(24); ++trial) {
    Drawn drawn = draw_step(random, 24);
    drawn.machine += fmt::format(
        R"(, "routing": "ecmp", "routing_seed": {}, "nodes_per_leaf": {}, "oversubscription": {}, "fabric": "{}")",
        trial, random.pick({1, 2}), random.pick({1, 2}), random.pick({"fat-tree", "rail-optimised"}));
    compare_with_unfolded(drawn, errors, &Shortcuts::replicas);
  }
  errors.check("ECMP", 8, 0.01, 0.04);
}

TEST_CASE("Shortcuts: under uneven routing a step is as slow as if all links were like the busiest", "[large]") {
  testing::Random random(5);
  Errors errors;
  for (int trial = 0; trial < testing::seed_count(12); ++trial) {
    const int nodes = random.pick({2, 4});
    const int tp = random.pick({1, 2});
    const int pp = random.pick({1, 2});
    const Drawn drawn = {
        fmt::format(R"("gpu": "{}", "gpus_per_node": 8, "nics_per_node": {}, "nodes": {})",
                    random.pick({"h100-sxm", "a100-sxm-80gb", "l40s", "mi300x"}), random.pick({2, 8}), nodes),
        fmt::format(
            R"("seq_len": {}, "global_batch": {}, "tp": {}, "pp": {}, "ep": {}, "zero": {}, "overlap_ep": {}, {})",
            random.pick({1024, 4096}), 8 * nodes / tp / pp * 16, tp, pp,
            std::min(8 * nodes / pp, random.pick({4, 8, 32})), random.pick({1, 3}), random.chance(0.5),
            random.pick({R"("routing": "learned")", R"("zipf": 1)"})),
        R"("hidden": 2048, "heads": 16, "vocab": 32000, "layers": 16, "experts": 64, "expert_ffn_hidden": 1024, "top_k": 4)"};
    compare_with_unfolded(drawn, errors, &Shortcuts::links_alike);
  }
  errors.check("Uneven routing", 6, 0.01, 0.03);
}

TEST_CASE("Shortcuts: where hashed routes make a large step too long, it says by how much", "[large]") {
  const Scenario given = testing::scenario(
      R"("gpu": "h100-sxm", "nodes": 64, "routing": "ecmp", "fabric": "fat-tree", "nodes_per_leaf": 4, "oversubscription": 4)",
      "llama-3.1-405b", R"("seq_len": 8192, "global_batch": 128, "tp": 8, "pp": 8, "virtual_stages": 8, "zero": 1)");
  const Replay quick = testing::predicted(given).step;
  const Replay full = testing::predicted(given, Fidelity::complete).step;
  REQUIRE(quick.shortcuts.excess > 0.01);
  CHECK(full.time / quick.time <= 1.005);
  CHECK(full.time / quick.time >= 0.995 - quick.shortcuts.excess);
}

TEST_CASE("Shortcuts: three jittered steps give the median and the tail of a hundred", "[large]") {
  testing::Random random(4);
  Errors errors;
  for (int trial = 0; trial < testing::seed_count(12); ++trial) {
    Drawn drawn = draw_step(random, 24);
    drawn.job += fmt::format(R"(, "jitter": {})", random.pick({0.01, 0.03}));
    CAPTURE(drawn.machine, drawn.model, drawn.job);
    const Scenario given = testing::scenario(drawn.machine, drawn.model, drawn.job);
    const Spread quick = testing::predicted(given).spread.value();
    if (quick.simulated_steps > 3) continue;
    const Spread full = testing::predicted(given, Fidelity::complete).spread.value();
    CHECK(full.simulated_steps == 100);
    errors.add(quick.median.seconds(), full.median.seconds());
    errors.add(quick.p99.seconds(), full.p99.seconds());
  }
  errors.check("Jitter", 10, 0.01, 0.03);
}

TEST_CASE("Shortcuts: a step is not shortened if another chain of work overtakes later") {
  const Scenario given =
      testing::scenario(R"("gpu": "h100-sxm", "nodes": 2)", "llama-3.1-8b",
                        R"("seq_len": 1024, "global_batch": 96, "pp": 8, "cp": 2, "zero": 1, "virtual_stages": 2)");
  CHECK(testing::predicted(given).step.time / testing::predicted(given, Fidelity::complete).step.time ==
        testing::near(1, 1e-3));
}

TEST_CASE("Shortcuts: all of them together find the slow stage and its cost") {
  const Scenario given = testing::scenario(
      R"("gpu": "h100-sxm", "nodes": 2, "nodes_per_leaf": 1, "routing": "ecmp", "slow_gpus": {"gpu1": 0.8, "gpu12": 0.5}, "degraded_links": {"node0/nic3": 0.5})",
      "llama-3.2-1b", R"("seq_len": 8192, "global_batch": 4096, "pp": 2, "jitter": 0.001)");
  const Prediction quick = testing::predicted(given);
  CHECK(quick.step.shortcuts.micro_batches == 6);
  CHECK(quick.step.shortcuts.replicas > 0);
  CHECK(quick.spread.value().median / quick.step.time == testing::near(1, 0.002));
  const Replay full = predict(given, {given.cluster, given.profile}, given.job, Fidelity::complete, false).step;
  CHECK(full.shortcuts.micro_batches + full.shortcuts.replicas == 0);
  CHECK(quick.step.time / full.time == testing::near(1, 0.002));
}

TEST_CASE("Shortcuts: on a flawed machine the search still finds what trying every candidate does", "[large]") {
  for (const char* flaw : {R"("slow_gpus": {"gpu5": 0.6})", R"("degraded_links": {"gpu6/nvswitch": 0.1})"}) {
    CAPTURE(flaw);
    const Scenario given = testing::scenario(fmt::format(R"("gpu": "h100-sxm", {})", flaw), "llama-3.2-1b",
                                             R"("seq_len": 2048, "global_batch": 128, "micro_batch": 1, "zero": 1)");
    const auto times = [&](bool prune) {
      std::vector<double> seconds;
      for (const Prediction& plan : search(given, {given.cluster, given.profile}, {.top = 5, .prune = prune}).plans)
        seconds.push_back(plan.step.time.seconds());
      return seconds;
    };
    CHECK(times(true) == times(false));
  }
}

TEST_CASE("Shortcuts: ECMP with too many connections to hash is refused", "[large]") {
  const Scenario given = testing::scenario(R"("gpu": "h100-sxm", "nodes": 65536, "routing": "ecmp")", "llama-3.2-1b",
                                           R"("seq_len": 128, "global_batch": 65536, "tp": 8, "pp": 16)");
  CHECK_THROWS_WITH(testing::predicted(given), Catch::Contains("use adaptive routing"));
}

TEST_CASE("Shortcuts: flaws in several places add up only as they do in full", "[large]") {
  const auto [flaws, job] = GENERATE(table<std::string, std::string>({
      // The slow GPU's shard group does not cross the degraded link.
      {R"("slow_gpus": {"gpu20": 0.5}, "degraded_links": {"node1/gpu1/nvswitch": 0.2})",
       R"("global_batch": 512, "zero": 3, "shard_group": 8, "prefetch": 0)"},
      // Each replica is slow in another stage, and they meet in every layer.
      {R"("slow_gpus": {"gpu1": 0.5, "gpu12": 0.5, "gpu16": 0.5, "gpu28": 0.5})",
       R"("global_batch": 16, "tp": 4, "pp": 4, "zero": 3)"},
      // Only one rank waits for its offloading, and only the others for their samples.
      {R"("degraded_links": {"node1/gpu3/switch3": 0.25})",
       R"("global_batch": 256, "tp": 2, "offload_activations": 1)"},
      {R"("slow_gpus": {"gpu20": 0.5})", R"("global_batch": 256, "tp": 2, "storage": "nvme", "sample_bytes": "1GB")"},
  }));
  CAPTURE(flaws, job);
  const Scenario given = testing::scenario(R"("gpu": "h100-sxm", "nodes": 4, )" + flaws, "llama-3.1-8b",
                                           R"("seq_len": 4096, "jitter": 0.0001, "jitter_steps": 3, )" + job);
  const Prediction quick = testing::predicted(given);
  const Replay full = testing::predicted(given, Fidelity::complete).step;
  CHECK(quick.step.time / full.time == testing::near(1, 0.01));
  CHECK(quick.spread.value().median / full.time == testing::near(1, 0.01));
  for (const traces::Axis axis : {traces::Axis::offload, traces::Axis::input})
    CHECK(quick.step.split.of(axis) / full.time == Approx(full.split.of(axis) / full.time).margin(0.05));
}

}  // namespace
}  // namespace hopcast::planner
