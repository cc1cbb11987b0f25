// What holds on any machine, tried on machines drawn at random.
#include <cmath>
#include <random>

#include <fmt/core.h>

#include "tests/cost_models/collectives.hpp"

namespace hopcast::cost_models {
namespace {

constexpr std::array kSweep = {sim::kibibytes(4), sim::kibibytes(64), sim::mebibytes(1),
                               sim::mebibytes(4), sim::mebibytes(16), sim::mebibytes(256)};

template <class Value>
Value one_of(std::mt19937& random, std::initializer_list<Value> values) {
  return values.begin()[random() % values.size()];
}

struct DrawnMachine {
  std::string gpu;
  int gpus = 0;
  int nodes = 0;
  std::string network;
  int nics = 0;
  int gbps = 0;
  int pcie = 0;
  bool p2p = false;

  std::string members() const {
    return fmt::format(R"("gpu": "{}", "gpus_per_node": {}, "nodes": {}, "network": "{}", "nics_per_node": {},
                          "nic_gbps": {}, "pcie": "gen{} x16", "p2p": {}, "cpu": "sapphire-rapids")",
                       gpu, gpus, nodes, network, nics, gbps, pcie, p2p);
  }
};

DrawnMachine draw_machine(std::mt19937& random) {
  return {
      .gpu = one_of(random, {"h100-sxm", "a100-sxm-80gb", "v100-sxm", "l40s", "rtx-4090", "mi300x", "h100-nvl", "t4"}),
      .gpus = one_of(random, {2, 3, 4, 6, 8}),
      .nodes = one_of(random, {1, 2, 3, 4}),
      .network = one_of(random, {"infiniband", "roce", "efa", "slingshot", "tcp"}),
      .nics = one_of(random, {1, 2, 4}),
      .gbps = one_of(random, {25, 100, 200}),
      .pcie = one_of(random, {3, 4}),
      .p2p = random() % 4 != 0};
}

CollectiveOp draw_op(std::mt19937& random) {
  return static_cast<CollectiveOp>(random() % traces::kCollectiveOpNames.size());
}

DrawnMachine improved(DrawnMachine machine, std::mt19937& random) {
  const auto part = machine.nodes == 1 ? 0 : random() % 3;
  if (part == 0) ++machine.pcie;
  if (part == 1) machine.nics *= 2;
  if (part == 2) machine.gbps *= 2;
  return machine;
}

// The GPUs in the order of each ring, and how each node's are split among transports.
bool is_laid_out_alike(const CommunicatorLayout& one, const CommunicatorLayout& other) {
  return one.lanes == other.lanes && std::ranges::equal(one.domains, other.domains, {}, &Domain::rings, &Domain::rings);
}

bool is_same_choice(const Choice& one, const Choice& other) {
  return one.algorithm == other.algorithm && one.protocol == other.protocol && one.channels == other.channels;
}

TEST_CASE("More or faster links slow a collective only where the library then chooses otherwise") {
  std::mt19937 random(16);
  int compared = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const DrawnMachine machine = draw_machine(random);
    const CollectiveBench before(machine.members());
    const DrawnMachine better = improved(machine, random);
    const CollectiveBench after(better.members());
    const CollectiveOp op = draw_op(random);
    CollectiveBenchmark slow(before.platform, op);
    CollectiveBenchmark fast(after.platform, op);
    for (const sim::Bytes size : kSweep) {
      const BenchmarkPoint old_point = slow.run(size, {});
      const BenchmarkPoint new_point = fast.run(size, {});
      if (!is_laid_out_alike(before.comm, after.comm) || !is_same_choice(old_point.choice, new_point.choice)) continue;
      CAPTURE(machine.members(), better.members(), name_of(op), size.count());
      CHECK(new_point.time / old_point.time < 1.01);
      ++compared;
    }
  }
  CHECK(compared > 400);
}

TEST_CASE("The steady flow is within a tenth of the exact one on nearly every call, and never far from it") {
  std::mt19937 random(16);
  int calls = 0;
  int beyond_a_tenth = 0;
  for (int trial = 0; trial < 210; ++trial) {
    const DrawnMachine machine = draw_machine(random);
    const CollectiveBench bench(machine.members());
    const auto op = static_cast<CollectiveOp>(trial % traces::kCollectiveOpNames.size());
    CollectiveBenchmark benchmark(bench.platform, op);
    for (const sim::Bytes size : kSweep) {
      CAPTURE(machine.members(), name_of(op), size.count());
      const double error = std::abs(benchmark.run(size, {}).time / benchmark.run(size, {.exact = true}).time - 1);
      CHECK(error < 0.3);
      ++calls;
      beyond_a_tenth += error > 0.1 ? 1 : 0;
    }
  }
  CHECK(beyond_a_tenth <= calls / 50);
}

}  // namespace
}  // namespace hopcast::cost_models
