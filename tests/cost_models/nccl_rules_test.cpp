// The expected values are those of NCCL's source, in the versions that each case names, or else in 2.28.9.
#include <fmt/core.h>

#include "hopcast/cost_models/collectives/transport.hpp"
#include "tests/cost_models/collectives.hpp"

namespace hopcast::cost_models {
namespace {

using sim::kibibytes;
using sim::mebibytes;
using testing::contains;
using testing::near;

constexpr const char* kTwoDgx = R"("gpu": "h100-sxm", "nodes": 2)";

std::string with_env(const std::string& machine, const std::string& variables) {
  return machine + R"(, "nccl_env": {)" + variables + "}";
}

std::string with_version(const std::string& machine, const std::string& version) {
  return machine + R"(, "nccl_version": ")" + version + "\"";
}

double bus_gb_s(const std::string& machine) {
  const CollectiveBench bench(machine);
  const sim::Bytes size = sim::gibibytes(1);
  const int ranks = bench.comm.size;
  return (size / bench.run(CollectiveOp::all_reduce, size).time).gigabytes_per_second() * 2 * (ranks - 1) / ranks;
}

TEST_CASE("A send takes more channels only when each has a long part") {
  CHECK(choice(kDgx, CollectiveOp::send_recv, mebibytes(64)) == "direct simple 4");
  CHECK(choice(kDgx, CollectiveOp::send_recv, mebibytes(128)) == "direct simple 8");
  CHECK(choice(kDgx, CollectiveOp::send_recv, kHuge) == "direct simple 32");
}

TEST_CASE("NCCL_IB_HCA limits the NICs only where it names whole devices") {
  const auto with_list = [](const std::string& list) { return with_env(kTwoDgx, R"("NCCL_IB_HCA": ")" + list + "\""); };
  for (const char* prefix : {"mlx5_bond", "mlx5", "^mlx5_3"}) {
    CHECK(bus_gb_s(with_list(prefix)) == bus_gb_s(kTwoDgx));
    CHECK_THAT(CollectiveBench(with_list(prefix)).settings().warnings.at(0), contains("taken to leave every NIC"));
  }
  CHECK(CollectiveBench(with_list("=mlx5_bond")).comm.lanes == 1);
  CHECK(CollectiveBench(with_list("mlx5_0:1,mlx5_1:1")).comm.lanes == 2);
}

TEST_CASE("NVLS gathers among at most 32 GPUs") {
  const std::string rack = R"("gpu": "gb200", "nodes": 18)";
  for (const CollectiveOp op : {CollectiveOp::all_gather, CollectiveOp::reduce_scatter})
    CHECK_THAT(choice(rack, op, mebibytes(8)), contains("ring"));
  CHECK(choice(rack, CollectiveOp::all_reduce, kHuge) == "nvls simple 24");
}

TEST_CASE("NCCL_IB_DISABLE leaves a plugin's network alone, and NCCL_NET=Socket does not") {
  for (const std::string network : {"efa", "slingshot"}) {
    const std::string machine = kTwoDgx + (R"(, "network": ")" + network + "\"");
    CHECK(bus_gb_s(with_env(machine, R"("NCCL_IB_DISABLE": 1)")) == bus_gb_s(machine));
    CHECK(bus_gb_s(with_env(machine, R"("NCCL_NET": "Socket")")) < 10);
  }
}

TEST_CASE("From 2.24 a call that its settings leave no algorithm fails") {
  const std::string trees = with_env(kDgx, R"("NCCL_ALGO": "Tree")");
  CHECK_THROWS_WITH(choice(with_version(trees, "2.24.3"), CollectiveOp::all_gather, kHuge),
                    contains("would fail the call"));
  CHECK(choice(with_env(kDgx, R"("NCCL_ALGO": "allreduce:tree")"), CollectiveOp::all_gather, kHuge) ==
        "ring simple 24");
}

TEST_CASE("A list of protocols for one operation leaves the others their defaults") {
  const std::string box = R"("gpu": "l40s")";
  for (const sim::Bytes size : {kibibytes(64), kibibytes(256), mebibytes(1)}) {
    CHECK(choice(with_env(box, R"("NCCL_PROTO": "allreduce:simple")"), CollectiveOp::all_gather, size) ==
          choice(box, CollectiveOp::all_gather, size));
  }
}

TEST_CASE("A setting that NCCL would not understand draws a warning") {
  const auto warnings = [](const std::string& variables) {
    return CollectiveBench(with_env(kDgx, variables)).settings().warnings;
  };
  CHECK_THAT(warnings(R"("NCCL_ALGO": "ring, nvls_tree")").at(0), contains("taken to mean 'ring,nvlstree'"));
  CHECK_THAT(warnings(R"("NCCL_P2P_LEVEL": "sys")").at(0), contains("unless it is written 'SYS'"));
  CHECK(warnings(R"("NCCL_ALGO": "Ring,NVLSTree", "NCCL_NET_GDR_LEVEL": "P2C")").empty());
}

TEST_CASE("Rules hold from the version that brought them") {
  const auto transport = [](const std::string& version) {
    const CollectiveBench bench(with_version(R"("gpu": "l40s", "cpu_vendor": "amd", "gpus_per_switch": 0)", version));
    return connect_locally(bench.platform, 0, 1, bench.comm.size).transport;
  };
  CHECK(transport("2.22.3") == Transport::pcie);
  CHECK(transport("2.23.4") == Transport::shm);

  const auto is_direct = [](const std::string& version) {
    const CollectiveBench bench(with_version(R"("gpu": "gh200", "nodes": 2)", version));
    return uses_gpudirect(bench.platform, {}, 0);
  };
  CHECK(!is_direct("2.26.5"));
  CHECK(is_direct("2.27.3"));
}

TEST_CASE("Sockets are bound by their threads, whatever the algorithm") {
  const std::string fallback = with_env(kTwoDgx, R"("NCCL_IB_DISABLE": 1)");
  // Logs of this mistake show about 5 GB/s.
  CHECK(bus_gb_s(fallback) == near(5, 0.5));
  const CollectiveBench bench(fallback);
  for (const BenchmarkPoint& point : CollectiveBenchmark(bench.platform, CollectiveOp::all_reduce).run_all(kHuge, {})) {
    if (is_of_nccl(point.choice.algorithm)) CHECK((kHuge / point.time).gigabytes_per_second() < 5);
  }

  const auto lone = [](int gbps) {
    return fmt::format(R"("gpu": "l4", "gpus_per_node": 1, "nodes": 2, "network": "tcp", "nic_gbps": {})", gbps);
  };
  CHECK(bus_gb_s(lone(1)) == near(0.125 * 1448 / 1538, 0.04));
  CHECK(bus_gb_s(lone(200)) == near(bus_gb_s(lone(100)), 0.02));
  CHECK(bus_gb_s(with_env(lone(100), R"("NCCL_SOCKET_NTHREADS": 4, "NCCL_NSOCKS_PERTHREAD": 2)")) >
        2 * bus_gb_s(lone(100)));
}

TEST_CASE("Slow NICs add up, even on a machine of PCIe cards") {
  const auto gb_s = [](int nics) {
    return ideal_gb_s(fmt::format(R"("gpu": "l40s", "nodes": 4, "nic_gbps": 25, "nics_per_node": {})", nics),
                      CollectiveOp::all_gather, Algorithm::ring);
  };
  for (const int nics : {1, 2, 4}) CHECK(gb_s(nics) == near(nics * 3.125 * 32 / 31, 0.01));
  // Four NICs serve each GPU.
  CHECK(ideal_gb_s(std::string(kTwoDgx) + R"(, "nics_per_node": 32, "nic_gbps": 25)", CollectiveOp::all_gather,
                   Algorithm::ring) == near(32 * 3.125 * 16 / 15, 0.01));
}

}  // namespace
}  // namespace hopcast::cost_models
