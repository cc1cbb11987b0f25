#include <map>

#include "hopcast/planner/search/bound.hpp"
#include "hopcast/planner/search/floor.hpp"
#include "hopcast/traces/generator.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::near;
using testing::predicted;

std::map<std::string, LinkUse> by_kind(const Replay& step) {
  std::map<std::string, LinkUse> links;
  for (const LinkUse& link : step.links) links[link.kind] = link;
  return links;
}

TEST_CASE("Folded equals unfolded") {
  int folded_ranks = 0;
  int all_ranks = 0;
  for (int seed = 0; seed < 120; ++seed) {
    const auto [given, description] = testing::either_scenario(seed);
    INFO(description);
    const Replay folded = predicted(given).step;
    const Replay plain = predicted(given, Fidelity::unfolded).step;
    REQUIRE(plain.simulated_ranks == given.cluster.gpu_count());
    CHECK(folded.time.seconds() == near(plain.time.seconds()));
    CHECK(folded.split.communication().seconds() == near(plain.split.communication().seconds(), 1e-7));
    REQUIRE(folded.links.size() == plain.links.size());
    for (const LinkUse& link : folded.links) {
      CHECK(link.carried.count() == near(by_kind(plain)[link.kind].carried.count(), 1e-6));
      CHECK(link.utilisation == near(by_kind(plain)[link.kind].utilisation, 1e-6));
    }
    folded_ranks += folded.simulated_ranks;
    all_ranks += plain.simulated_ranks;
  }
  CHECK(folded_ranks < 0.7 * all_ranks);
}

TEST_CASE("Steady flows agree with every chunk simulated, within 2%, and move the same bytes") {
  for (int seed = 0; seed < 40; ++seed) {
    const auto [given, description] = testing::either_scenario(seed);
    INFO(description);
    const Replay steady = predicted(given).step;
    const Replay exact = predicted(given, Fidelity::exact).step;
    CHECK(steady.time.seconds() == near(exact.time.seconds(), 0.02));
    for (const LinkUse& link : exact.links)
      CHECK(link.carried.count() == near(by_kind(steady)[link.kind].carried.count(), 1e-5));
  }
}

TEST_CASE("A step's parts add up, no link is over its capacity, and the bound is below") {
  for (int seed = 200; seed < 350; ++seed) {
    const auto [given, description] = testing::either_scenario(seed);
    INFO(description);
    const Replay step = predicted(given).step;
    const auto whole = [](const TimeSplit& split) {
      return split.compute + split.communication() + split.of(traces::Axis::input) + split.bubble + split.host;
    };
    CHECK(whole(step.split) / step.time == near(1, 1e-8));
    // Under ZB2P the chain of causes runs on into the time of the next step.
    if (given.job.schedule != traces::Schedule::zb2p) CHECK(whole(step.critical_path) / step.time == near(1, 1e-8));
    for (const LinkUse& link : step.links) CHECK(link.utilisation <= 1);
    const cost_models::Nccl nccl(given.cluster, given.profile);
    const traces::Arrangement arrangement = {given.cluster.type({}).gpu_count()};
    PriceBook book(nccl);
    CHECK(lower_bound(generate_trace(given.model, given.job, given.cluster.gpu_count(), arrangement), book).seconds() <=
          step.time.seconds());
    CHECK(Floors(given.model, book).of(given.job).seconds() <= step.time.seconds());
  }
}

TEST_CASE("The links carry every byte that the trace sends, and no other") {
  for (int seed = 0; seed < 30; ++seed) {
    const Scenario drawn = testing::random_scenario(seed).scenario;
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
