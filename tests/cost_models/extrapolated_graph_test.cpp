#include "hopcast/cost_models/collectives/extrapolated_graph.hpp"

#include <numeric>
#include <set>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::cost_models {
namespace {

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
    std::vector<Rank> ranks(cluster.gpu_count());
    std::iota(ranks.begin(), ranks.end(), 0);
    const CommunicatorLayout comm = lay_out_communicator(platform, ranks);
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

}  // namespace
}  // namespace hopcast::cost_models
