#include <fmt/core.h>

#include "hopcast/cost_models/collectives/algorithms.hpp"
#include "tests/cost_models/collectives.hpp"

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using testing::contains;
using testing::near;

constexpr const char* kFourDgx = R"("gpu": "h100-sxm", "nodes": 4, "nic_gbps": 100, "sharp": true)";

TEST_CASE("A ring takes 2(n-1) steps of a latency and an nth of the bytes") {
  Profile profile = testing::ideal_profile();
  testing::set_all(profile, "nccl.nvlink_step_us", 3);
  for (const int n : {2, 5, 8}) {
    const CollectiveBench bench(R"("gpu": "h100-sxm", "gpus_per_node": )" + std::to_string(n), profile);
    for (const bool exact : {false, true}) {
      const double step_us = 3 + 9e7 / n / 450e3;
      const auto us = [&](CollectiveOp op, Protocol protocol) {
        return bench.run(op, Bytes(9e7), {.algorithm = Algorithm::ring, .protocol = protocol, .exact = exact})
            .time.microseconds();
      };
      CHECK(us(CollectiveOp::all_reduce, Protocol::simple) == near(2 * (n - 1) * step_us, 1e-6));
      CHECK(us(CollectiveOp::reduce_scatter, Protocol::simple) == near((n - 1) * step_us, 1e-6));
      CHECK(us(CollectiveOp::all_gather, Protocol::ll) == near((n - 1) * (2 * step_us - 3), 1e-6));
    }
  }
}

TEST_CASE("Each algorithm reaches the bandwidth of its closed form") {
  using enum CollectiveOp;
  // Within a node, on 450 GB/s.
  CHECK(ideal_gb_s(kDgx, all_reduce, Algorithm::tree) == near(450 / 2.0, 0.01));
  CHECK(ideal_gb_s(kDgx, all_reduce, Algorithm::nvls) == near(450 / (1 + 1 / 8.0), 0.01));
  CHECK(ideal_gb_s(kDgx, all_gather, Algorithm::nvls) == near(450, 0.01));
  CHECK(ideal_gb_s(kDgx, broadcast, Algorithm::ring) == near(450, 0.01));
  CHECK(ideal_gb_s(kDgx, all_to_all, Algorithm::direct) == near(450 * 8 / 7.0, 0.01));
  CHECK(ideal_gb_s(kDgx, send_recv, Algorithm::direct) == near(450, 0.01));
  // Across four nodes, on eight NICs of 12.5 GB/s each.
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::ring) == near(100 * 32 / 62.0, 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::tree) == near(100 / 2.0, 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::nvls_tree) == near(100 / 2.0, 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::collnet) == near(100, 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::nvls) == near(100, 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_reduce, Algorithm::hierarchical) ==
        near(1 / (2 * 7 / 8.0 / 450 + 2 * 3 / 4.0 / 100), 0.01));
  CHECK(ideal_gb_s(kFourDgx, all_to_all, Algorithm::direct) == near(12.5 * 32 / 24, 0.01));
  CHECK(ideal_gb_s(R"("gpu": "h100-sxm", "nodes": 2, "nic_gbps": 100)", all_reduce, Algorithm::tree) ==
        near(100, 0.01));
  CHECK(ideal_gb_s(R"("gpu": "h100-sxm", "nodes": 6, "gpus_per_node": 1, "nic_gbps": 100)", all_gather,
                   Algorithm::pat) == near(12.5 * 6 / 5, 0.01));
  // Six rings fill every NVLink of a DGX-1, and of a mesh of four.
  CHECK(ideal_gb_s(R"("gpu": "v100-sxm")", all_gather, Algorithm::ring) == near(150 * 8 / 7.0, 0.01));
  CHECK(ideal_gb_s(R"("gpu": "gh200")", all_gather, Algorithm::ring) == near(450 * 4 / 3.0, 0.01));
}

TEST_CASE("A tree's latency grows with the logarithm of the nodes, and a ring's with their number") {
  Profile profile = testing::ideal_profile();
  testing::set_all(profile, "network.latency_us", 10);
  const CollectiveBench bench(R"("gpu": "h100-sxm", "nodes": 32, "gpus_per_node": 1)", profile);
  const auto us = [&](CollectiveOp op, Algorithm algorithm) {
    return bench.run(op, Bytes(8), {algorithm}).time.microseconds();
  };
  CHECK(us(CollectiveOp::all_reduce, Algorithm::tree) == near(2 * 5 * 10, 1e-3));
  CHECK(us(CollectiveOp::all_reduce, Algorithm::ring) == near(2 * 31 * 10, 1e-3));
  CHECK(us(CollectiveOp::all_gather, Algorithm::pat) == near(5 * 10, 1e-3));
}

TEST_CASE("Rings and PXN stay on their rails") {
  const std::string narrow = std::string(kFourDgx) + R"(, "oversubscription": 64)";
  for (const auto& [op, algorithm] :
       {std::pair(CollectiveOp::all_reduce, Algorithm::ring), {CollectiveOp::all_to_all, Algorithm::direct}}) {
    CHECK(ideal_gb_s(narrow, op, algorithm) == near(ideal_gb_s(kFourDgx, op, algorithm)));
    CHECK(ideal_gb_s(narrow + R"(, "nccl_env": {"NCCL_PXN_DISABLE": 1})", op, algorithm) <
          0.2 * ideal_gb_s(kFourDgx, op, algorithm));
  }
}

TEST_CASE("A sampled all-to-all loads the links as the whole one does") {
  const CollectiveBench bench(R"("gpu": "h100-sxm", "nodes": 72, "oversubscription": 4)");
  const AlgorithmGraph sampled = wire(bench.platform, bench.comm, CollectiveOp::all_to_all, Algorithm::direct);
  const AlgorithmGraph whole = wire(bench.platform, bench.comm, CollectiveOp::all_to_all, Algorithm::direct, true);
  REQUIRE(sampled.connections.size() < whole.connections.size() / 2);
  const std::vector<sim::Use> some = sim::merged(sampled.loads);
  const std::vector<sim::Use> all = sim::merged(whole.loads);
  REQUIRE(some.size() == all.size());
  double worst = 0;
  for (std::size_t i = 0; i < all.size(); ++i)
    worst = std::max(worst, std::abs(some[i].per_unit / all[i].per_unit - 1));
  CHECK(worst < 0.02);
}

TEST_CASE("The steady flow agrees with chunk by chunk") {
  for (const char* machine : {kDgx, kFourDgx, R"("gpu": "a100-sxm-80gb", "nodes": 3)",
                              R"("gpu": "rtx-4090", "gpus_per_node": 6, "cpu_sockets": 2)", R"("gpu": "v100-sxm")",
                              R"("gpu": "h100-sxm", "nodes": 5, "gpus_per_node": 1)"}) {
    const CollectiveBench bench(machine);
    for (std::size_t op = 0; op < traces::kCollectiveOpNames.size(); ++op) {
      for (const Bytes size : {sim::kibibytes(1), sim::mebibytes(256)}) {
        CAPTURE(machine, traces::kCollectiveOpNames[op], size.count());
        const auto us = [&](bool exact) {
          return bench.run(static_cast<CollectiveOp>(op), size, {.exact = exact}).time.microseconds();
        };
        // Chunk by chunk, a chain's channels move in step, so their pauses idle a link that acks also load. The steady
        // flow lets them overlap.
        CHECK(us(false) == near(us(true), is_rooted(static_cast<CollectiveOp>(op)) ? 0.09 : 0.02));
      }
    }
  }
}

TEST_CASE("The tuner's estimates for eight H100s are NCCL's") {
  const CollectiveBench bench(kDgx);
  const Tuner tuner(bench.platform, bench.comm);
  const auto check = [&](Algorithm algorithm, Protocol protocol, double latency_us, double gb_s) {
    const Estimate estimate = tuner.estimate(CollectiveOp::all_reduce, algorithm, protocol);
    CHECK(estimate.latency_us == near(latency_us, 1e-3));
    CHECK(estimate.gb_s == near(gb_s, 1e-3));
  };
  check(Algorithm::ring, Protocol::ll, 15.0, 80.6);
  check(Algorithm::ring, Protocol::ll128, 40.6, 189.3);
  check(Algorithm::ring, Protocol::simple, 56.0, 205.7);
  check(Algorithm::nvls, Protocol::simple, 25.0, 272.0);
}

TEST_CASE("NCCL's choice follows the size, the machine, its version and its settings") {
  const auto large = [](const std::string& keys) { return choice(kDgx + keys, CollectiveOp::all_reduce, kHuge); };
  CHECK(choice(kDgx, CollectiveOp::all_reduce, Bytes(8)) == "ring ll 1");
  CHECK(choice(kFourDgx, CollectiveOp::all_reduce, Bytes(8)) == "tree ll 1");
  CHECK(choice(R"("gpu": "a100-sxm-80gb")", CollectiveOp::all_reduce, kHuge) == "ring simple 24");
  CHECK(large("") == "nvls simple 16");
  CHECK(large(R"(, "nccl_version": "2.16.5")") == "ring simple 24");
  CHECK(large(R"(, "nccl_env": {"NCCL_NVLS_ENABLE": "0", "NCCL_MAX_NCHANNELS": 4})") == "ring simple 4");
  CHECK(large(R"(, "nccl_env": {"NCCL_ALGO": "Ring;allreduce:Tree", "NCCL_PROTO": "^LL,Simple"})") == "tree ll128 24");
  CHECK(choice(std::string(kDgx) + R"(, "nccl_version": "2.23.4", "nccl_env": {"NCCL_ALGO": "Tree"})",
               CollectiveOp::all_gather, kHuge) == "ring simple 24");
  CHECK_THROWS_WITH(large(R"(, "nccl_env": {"NCCL_ALGO": "Rnig"})"),
                    contains("nccl_env.NCCL_ALGO: unknown value 'rnig'"));
  CHECK(CollectiveBench(std::string(kDgx) + R"(, "nccl_env": {"NCCL_DEBUG": "INFO", "NCCL_IB_TC": 41})")
            .platform.library()
            .settings()
            .warnings == std::vector<std::string>{
                             "test.json: nccl_env.NCCL_IB_TC is not modelled, and has no effect on the prediction"});
}

TEST_CASE("NCCL's transport follows its rules") {
  const auto transport = [](const std::string& machine, Rank to) {
    const CollectiveBench bench(machine);
    return connect_locally(bench.platform, 0, to, bench.comm.size).transport;
  };
  const std::string box = R"("gpu": "l40s", "gpus_per_switch": 2)";
  CHECK(transport(box, 1) == Transport::pcie);
  CHECK(transport(box, 2) == Transport::shm);
  CHECK(transport(box + R"(, "nccl_env": {"NCCL_P2P_LEVEL": "SYS"})", 7) == Transport::pcie);
  CHECK(transport(R"("gpu": "l40s", "cpu_vendor": "amd", "gpus_per_node": 2, "gpus_per_switch": 0)", 1) ==
        Transport::pcie);
  CHECK(transport(R"("gpu": "h100-sxm", "nccl_env": {"NCCL_P2P_DISABLE": 1})", 1) == Transport::shm);
  CHECK(transport(R"("gpu": "rtx-4090", "nccl_env": {"NCCL_SHM_DISABLE": 1})", 1) == Transport::network);

  const auto gb_s = [](const std::string& env) {
    return ideal_gb_s(kFourDgx + env, CollectiveOp::all_gather, Algorithm::ring);
  };
  CHECK(gb_s(R"(, "nccl_env": {"NCCL_IB_HCA": "mlx5_0,mlx5_1"})") == near(gb_s("") / 4, 0.01));
  CHECK(gb_s(R"(, "nccl_env": {"NCCL_IB_DISABLE": 1})") < gb_s("") / 2);
}

TEST_CASE("Few channels, or one thread for all GPUs, become the limit") {
  const CollectiveBench bench(kDgx);
  CHECK(bench.run(CollectiveOp::all_gather, kHuge).limit == "NVLink");
  const BenchmarkPoint one = bench.run(CollectiveOp::reduce_scatter, kHuge, {.channels = 1});
  CHECK(one.limit == "channels");
  CHECK(one.time / bench.run(CollectiveOp::reduce_scatter, kHuge, {.channels = 4}).time == near(4, 0.02));
  const BenchmarkPoint serial = bench.run(CollectiveOp::all_reduce, Bytes(8), {.launch = Launch::single_thread});
  CHECK(serial.limit == "host launch");
  CHECK(serial.time.microseconds() == near(8 * bench.profile.get("nccl.issue_us"), 1e-6));
}

TEST_CASE("An algorithm that the machine cannot run is refused with the reason") {
  CHECK_THROWS_WITH(
      CollectiveBench(R"("gpu": "a100-sxm-80gb")").run(CollectiveOp::all_reduce, kHuge, {Algorithm::nvls}),
      contains("Hopper or later"));
  CHECK_THROWS_WITH(
      CollectiveBench(R"("gpu": "h20", "nodes": 2)").run(CollectiveOp::all_reduce, kHuge, {Algorithm::collnet}),
      contains("cluster.sharp"));
  CHECK_THROWS_WITH(CollectiveBench(kDgx).run(CollectiveOp::all_reduce, kHuge, {Algorithm::nvls, Protocol::ll}),
                    contains("--protocol"));
}

TEST_CASE("A GPU with more NVLinks than NCCL's channels can fill has no fewer channels for that") {
  const auto channels = [](int nvlinks) {
    const CollectiveBench bench(fmt::format(R"("gpu": {{"base": "b200", "nvlinks": {}}})", nvlinks));
    return Tuner(bench.platform, bench.comm)
        .choose(CollectiveOp::all_gather, sim::gibibytes(1), Algorithm::ring)
        .channels;
  };
  CHECK(channels(36) >= channels(18));
  CHECK(channels(72) >= channels(18));
}

}  // namespace
}  // namespace hopcast::cost_models
