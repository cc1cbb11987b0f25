// Kernels that read and write their peers' buffers: NCCL's for symmetric memory, the serving engines' and RCCL's.
#include <fmt/core.h>

#include "tests/cost_models/collectives.hpp"

namespace hopcast::cost_models {
namespace {

using sim::kibibytes;
using sim::mebibytes;
using testing::contains;
using testing::near;

constexpr const char* kMi300x = R"("gpu": "mi300x")";

TEST_CASE("One shot sends the whole to every peer, and two shots an nth of it twice") {
  CHECK(ideal_gb_s(kDgx, CollectiveOp::all_reduce, Algorithm::one_shot) == near(450 / 7.0, 0.01));
  CHECK(ideal_gb_s(kDgx, CollectiveOp::all_reduce, Algorithm::two_shot) == near(450 * 8 / 14.0, 0.01));
  CHECK(ideal_gb_s(kDgx, CollectiveOp::all_reduce, Algorithm::multimem) == near(450 / (1 + 1 / 8.0), 0.01));
}

TEST_CASE("Symmetric memory shortens a small all-reduce, where NCCL has kernels for it") {
  const BenchmarkOptions symmetric = {.symmetric = true};
  const auto chosen = [&](const std::string& machine, sim::Bytes size) {
    return choice(machine, CollectiveOp::all_reduce, size, symmetric);
  };
  CHECK_THAT(chosen(kDgx, kibibytes(1)), contains("one-shot ll"));
  CHECK_THAT(chosen(kDgx, mebibytes(4)), contains("multimem"));
  CHECK_THAT(chosen(kDgx + std::string(R"(, "nccl_version": "2.26.5")"), kibibytes(1)), contains("ring"));
  CHECK_THAT(chosen(R"("gpu": "h100-sxm", "nodes": 2)", kibibytes(1)), contains("tree"));
  const CollectiveBench bench(kDgx);
  CHECK(bench.run(CollectiveOp::all_reduce, kibibytes(1), symmetric).time <
        bench.run(CollectiveOp::all_reduce, kibibytes(1)).time * 0.5);
}

TEST_CASE("An engine uses its own all-reduce within its limits, and NCCL's beyond them") {
  const auto chosen = [](const std::string& machine, ServingEngine engine, sim::Bytes size) {
    return choice(machine, CollectiveOp::all_reduce, size, {.engine = engine});
  };
  CHECK(chosen(kDgx, ServingEngine::sglang, kibibytes(128)) == "one-shot simple 36");
  CHECK(chosen(kDgx, ServingEngine::sglang, mebibytes(1)) == "two-shot simple 36");
  CHECK(chosen(kDgx, ServingEngine::vllm, mebibytes(1)) == "multimem simple 8");
  CHECK(chosen(kDgx, ServingEngine::sglang, mebibytes(16)) == choice(kDgx, CollectiveOp::all_reduce, mebibytes(16)));
  // Without NVLink it takes only a pair that has P2P.
  CHECK_THAT(chosen(R"("gpu": "l40s", "gpus_per_node": 2)", ServingEngine::vllm, mebibytes(1)), contains("one-shot"));
  CHECK_THAT(chosen(R"("gpu": "l40s", "gpus_per_node": 4)", ServingEngine::vllm, mebibytes(1)), contains("ring"));
  CHECK_THAT(chosen(R"("gpu": "rtx-4090", "gpus_per_node": 2)", ServingEngine::vllm, mebibytes(1)), contains("ring"));
}

TEST_CASE("On an xGMI mesh a group has only the links between its own members") {
  for (const int gpus : {2, 4, 8}) {
    const double links_gb_s = (gpus - 1) * 64;
    const double bus_factor = 2.0 * (gpus - 1) / gpus;
    CHECK(ideal_gb_s(fmt::format(R"({}, "gpus_per_node": {})", kMi300x, gpus), CollectiveOp::all_reduce,
                     Algorithm::ring) == near(links_gb_s / bus_factor, 0.01));
  }
}

TEST_CASE("AMD's GPUs run RCCL, which goes straight to every peer while a message is small") {
  CHECK(CollectiveBench(kMi300x).platform.library().name() == "RCCL");
  CHECK(CollectiveBench(kDgx).platform.library().name() == "NCCL");
  CHECK_THAT(choice(kMi300x, CollectiveOp::all_reduce, kibibytes(64)), contains("two-shot ll"));
  CHECK(choice(kMi300x, CollectiveOp::all_reduce, kHuge) == "ring simple 56");
  CHECK_THROWS_WITH(CollectiveBench(R"("node_types": [{"gpu": "mi300x"}, {"gpu": "h100-sxm"}])"),
                    contains("share no collective library"));
  CHECK_THROWS_WITH(choice(kMi300x, CollectiveOp::all_reduce, kHuge, {Algorithm::nvls}), contains("cannot run"));
}

}  // namespace
}  // namespace hopcast::cost_models
