#include "hopcast/cost_models/collectives/extrapolated_graph.hpp"

#include <numeric>
#include <set>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/hierarchical.hpp"
#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::cost_models {
namespace {

CommunicatorLayout all_ranks_of(const Platform& platform) {
  std::vector<Rank> ranks(platform.cluster().gpu_count());
  std::iota(ranks.begin(), ranks.end(), 0);
  return lay_out_communicator(platform, ranks);
}

TEST_CASE("A large collective takes as long when extrapolated as when laid on every node") {
  const Profile profile = Profile::defaults();
  testing::Random random(5);
  std::set<Algorithm> claimed;
  for (const AlgorithmTraits& traits : kAlgorithmTraits) {
    if (traits.extrapolates) claimed.insert(traits.value);
  }
  std::set<Algorithm> compared;
  for (int trial = 0; trial < 12; ++trial) {
    const std::string file = fmt::format(
        R"("gpu": "{}", "nodes": {}, "gpus_per_node": {}, "nics_per_node": {}, "nodes_per_leaf": {}, "fabric": "{}", "sharp": true)",
        random.pick({"h100-sxm", "a100-sxm-80gb", "l40s"}), random.integer(33, 90), random.pick({1, 2, 4}),
        random.pick({1, 2}), random.pick({4, 32}), random.pick({"fat-tree", "rail-optimised"}));
    const topology::Cluster cluster = testing::cluster(file);
    const Platform platform(cluster, profile);
    const CommunicatorLayout comm = all_ranks_of(platform);
    std::vector<std::pair<CollectiveOp, Algorithm>> cases = {
        {CollectiveOp::broadcast, Algorithm::ring},
        {trial % 3 == 0 ? CollectiveOp::all_to_all : CollectiveOp::send_recv, Algorithm::direct}};
    for (const Algorithm algorithm : claimed) {
      cases.emplace_back(CollectiveOp::all_reduce, algorithm);
      cases.emplace_back(CollectiveOp::all_gather, algorithm);
    }
    for (const auto& [op, algorithm] : cases) {
      if (!obstacle(platform, comm, op, algorithm).empty()) continue;
      compared.insert(algorithm);
      const AlgorithmGraph brief = extrapolated_graph(platform, comm, op, algorithm);
      const AlgorithmGraph full = wire(platform, comm, op, algorithm, true);
      for (const double bytes : {1e3, 1e6, 3e7, 4e9}) {
        CAPTURE(file, name_of(op), name_of(algorithm), bytes);
        const Choice choice = Tuner(platform, comm).choose(op, sim::Bytes(bytes), algorithm);
        const auto seconds = [&, op = op](const AlgorithmGraph& graph) {
          return time_collective(platform, comm, graph, op, choice, sim::Bytes(bytes)).alone.seconds();
        };
        CHECK(seconds(brief) == testing::near(seconds(full), 0.02));
      }
    }
  }
  CHECK(compared == claimed);
}

// Against the full wiring, from a size that latency bounds to one that the links do.
void check_close(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Algorithm algorithm,
                 const AlgorithmGraph& brief, const AlgorithmGraph& full, double tolerance) {
  const Tuner tuner(platform, comm);
  CHECK(brief.loads.size() < full.loads.size() / 4);
  for (const double bytes : {1e3, 1e6, 3e7, 1e9, 16e9}) {
    CAPTURE(name_of(op), name_of(algorithm), bytes);
    const Choice choice = tuner.choose(op, sim::Bytes(bytes), algorithm);
    const double ratio = time_collective(platform, comm, brief, op, choice, sim::Bytes(bytes)).alone /
                         time_collective(platform, comm, full, op, choice, sim::Bytes(bytes)).alone;
    CHECK(ratio == testing::near(1, tolerance));
  }
}

TEST_CASE("A large collective is extrapolated with its fullest uplink, its degraded links and each type of node",
          "[large]") {
  const Profile profile = Profile::defaults();
  const std::string like = R"("gpu": "h100-sxm", "nodes": 576, )";
  const auto mixed = [](const std::string& first, const std::string& second) {
    return R"("node_types": [{"gpu": )" + first + R"(}, {"gpu": )" + second + "}]";
  };
  // Hashes differ between the two, and so may the worst of their collisions.
  const auto [file, tolerance] = GENERATE_COPY(table<std::string, double>({
      {like + R"("oversubscription": 4)", 0.01},
      {like + R"("oversubscription": 8, "nodes_per_leaf": 8, "fabric": "fat-tree")", 0.02},
      {like + R"("nodes_per_pod": 128, "pod_oversubscription": 7)", 0.01},
      {like + R"("nodes_per_site": 288, "site_gbps": 400, "site_round_trip_ms": 2)", 0.05},
      {like + R"("routing": "ecmp", "fabric": "fat-tree")", 0.15},
      {like + R"("degraded_links": {"node3/nic0": 0.5, "node400/nic0": 0.2, "node77/gpu2/nvswitch": 0.3})", 0.1},
      {like + R"("degraded_links": {"node0/nic0": 0.25})", 0.1},
      {R"("gpu": "l40s", "gpus_per_node": 8, "nodes": 576)", 0.05},
      {mixed(R"("h100-sxm", "nodes": 400)", R"("a100-sxm-80gb", "nodes": 176)"), 0.05},
      {mixed(R"("h100-sxm", "nodes": 570)", R"("l40s", "gpus_per_node": 4, "nodes": 7)"), 0.05},
  }));
  CAPTURE(file);
  const topology::Cluster cluster = testing::cluster(file);
  const Platform platform(cluster, profile);
  const CommunicatorLayout comm = all_ranks_of(platform);
  using enum CollectiveOp;
  for (const auto& [op, algorithm] : std::vector<std::pair<CollectiveOp, Algorithm>>{{all_gather, Algorithm::ring},
                                                                                     {broadcast, Algorithm::ring},
                                                                                     {all_reduce, Algorithm::tree},
                                                                                     {all_reduce, Algorithm::nvls_tree},
                                                                                     {send_recv, Algorithm::direct},
                                                                                     {all_to_all, Algorithm::direct}}) {
    if (!obstacle(platform, comm, op, algorithm).empty()) continue;
    // A sample cannot keep the slow nodes in their places in the tree.
    const bool is_mixed_tree = cluster.spec().groups.size() > 1 && op == all_reduce;
    check_close(platform, comm, op, algorithm, extrapolated_graph(platform, comm, op, algorithm),
                wire(platform, comm, op, algorithm), is_mixed_tree ? 0.16 : tolerance);
  }
  if (!obstacle(platform, comm, all_reduce, Algorithm::hierarchical).empty()) return;
  INFO("hierarchical");
  check_close(platform, lay_out_communicator(platform, comm.domains[0].ranks), all_gather, Algorithm::ring,
              extrapolated_nodes(platform, comm, all_gather), wire_each_node(platform, comm, all_gather), tolerance);
  check_close(platform, rail_of(platform, comm, 0), all_reduce, Algorithm::ring,
              extrapolated_rails(platform, comm, all_reduce), wire_each_rail(platform, comm, all_reduce), tolerance);
}

TEST_CASE("PAT on many like nodes has the loads and the times of its full wiring") {
  const Profile profile = Profile::defaults();
  const std::string file = GENERATE(R"("gpu": "h100-sxm", "nodes": 300)",
                                    R"("gpu": "l40s", "nodes": 512, "nodes_per_pod": 128, "network": "tcp")");
  const topology::Cluster cluster = testing::cluster(file + R"(, "gpus_per_node": 1, "nics_per_node": 1)");
  const Platform platform(cluster, profile);
  const CommunicatorLayout comm = all_ranks_of(platform);
  const AlgorithmGraph brief = extrapolated_graph(platform, comm, CollectiveOp::all_gather, Algorithm::pat);
  const AlgorithmGraph full = wire(platform, comm, CollectiveOp::all_gather, Algorithm::pat);
  CHECK(brief.connections.empty());
  const auto is_same = [](const sim::Use& a, const sim::Use& b) {
    return a.resource == b.resource && a.per_unit == testing::near(b.per_unit);
  };
  CHECK(std::ranges::equal(sim::merged(brief.loads), sim::merged(full.loads), is_same));
  for (const double bytes : {1e4, 1e7, 1e10}) {
    const auto time = [&](const AlgorithmGraph& graph) {
      return time_collective(platform, comm, graph, CollectiveOp::all_gather, {Algorithm::pat, Protocol::simple, 4},
                             sim::Bytes(bytes))
          .alone;
    };
    CHECK(time(brief) / time(full) == testing::near(1, 1e-4));
  }
}

TEST_CASE("A collective that would have to be wired on a million GPUs is refused") {
  const Profile profile = Profile::defaults();
  const topology::Cluster cluster = testing::cluster(R"("gpu": "h100-sxm")");
  const Platform platform(cluster, profile);
  CommunicatorLayout comm = all_ranks_of(platform);
  comm.size = topology::kMostGpus;
  comm.lanes = 8;
  CHECK_THROWS_WITH(extrapolated_graph(platform, comm, CollectiveOp::all_reduce, Algorithm::tree),
                    Catch::Contains("try fewer nodes"));
}

}  // namespace
}  // namespace hopcast::cost_models
