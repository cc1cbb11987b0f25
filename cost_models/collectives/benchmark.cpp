#include "hopcast/cost_models/collectives/benchmark.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "hopcast/cost_models/collectives/extrapolated_graph.hpp"
#include "hopcast/cost_models/collectives/hierarchical.hpp"
#include "hopcast/cost_models/collectives/stepwise.hpp"

namespace hopcast::cost_models {
namespace {

using sim::Duration;

constexpr double kIterations = 20;  // nccl-tests' default
constexpr double kMostExactFlows = 5e7;
constexpr int kMostExactPeers = 1024;

CommunicatorLayout everyone(const Platform& platform) {
  std::vector<Rank> ranks(platform.cluster().gpu_count());
  if (ranks.size() < 2) throw input::Error("--cluster", "a collective needs at least 2 GPUs");
  std::iota(ranks.begin(), ranks.end(), 0);
  return lay_out_communicator(platform, ranks);
}

Duration step_by_step(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing) {
  if (const double flows = timing.steps * graph.connections.size(); flows > kMostExactFlows) {
    throw input::Error("--exact",
                       fmt::format("this would take {:.3g} flows; the limit is {:.3g}", flows, kMostExactFlows));
  }
  sim::Engine engine;
  ResourceMap resources(platform.machine(), engine);
  const StepwiseCollective collective(platform, graph, timing, engine, resources);
  collective.run([] {});
  engine.run();
  return timing.fixed + engine.now();
}

}  // namespace

BenchmarkOptions read_benchmark_options(const input::Object& flags) {
  BenchmarkOptions options = {.launch = flags.choice<Launch>("launch", kLaunchNames, Launch::process),
                              .exact = flags.flag("exact", false),
                              .symmetric = flags.flag("symmetric", false)};
  if (flags.has("engine")) options.engine = flags.choice<ServingEngine>("engine", kServingEngineNames);
  if (flags.has("algorithm")) options.algorithm = flags.choice<Algorithm>("algorithm", kAlgorithmNames);
  if (flags.has("protocol")) options.protocol = flags.choice<Protocol>("protocol", kProtocolNames);
  if (flags.has("channels")) options.channels = flags.count("channels", {1, 64});
  return options;
}

CollectiveBenchmark::CollectiveBenchmark(const Platform& platform, CollectiveOp op)
    : platform_(platform), op_(op), comm_(everyone(platform)), tuner_(platform.library().tuner(platform, comm_)) {}

// Reduce-scatter within each node, the operation itself among the GPUs of each rail, and all-gather within.
std::vector<CollectiveBenchmark::Phase> CollectiveBenchmark::hierarchical_phases(bool exact) const {
  const auto within_nodes = [&](CollectiveOp op) -> Phase {
    return {op, 1, lay_out_communicator(platform_, comm_.domains[0].ranks),
            exact ? wire_each_node(platform_, comm_, op) : extrapolated_nodes(platform_, comm_, op)};
  };
  std::vector<Phase> list;
  if (op_ != CollectiveOp::all_gather) list.push_back(within_nodes(CollectiveOp::reduce_scatter));
  list.push_back({op_, 1.0 / comm_.domains[0].ranks.size(), rail_of(platform_, comm_, 0),
                  exact ? wire_each_rail(platform_, comm_, op_) : extrapolated_rails(platform_, comm_, op_)});
  if (op_ != CollectiveOp::reduce_scatter) list.push_back(within_nodes(CollectiveOp::all_gather));
  for (Phase& phase : list) phase.tuner = platform_.library().tuner(platform_, phase.comm.value());
  return list;
}

const std::vector<CollectiveBenchmark::Phase>& CollectiveBenchmark::phases(Algorithm algorithm, bool exact) {
  if (exact && op_ == CollectiveOp::all_to_all && comm_.size > kMostExactPeers) {
    throw input::Error("--exact", fmt::format("an all_to_all is limited to {} GPUs", kMostExactPeers));
  }
  std::vector<Phase>& list = phases_[{algorithm, exact}];
  if (list.empty() && algorithm == Algorithm::hierarchical) list = hierarchical_phases(exact);
  if (list.empty())
    list.push_back(
        {op_, 1, std::nullopt,
         exact ? wire(platform_, comm_, op_, algorithm, true) : extrapolated_graph(platform_, comm_, op_, algorithm)});
  return list;
}

Duration CollectiveBenchmark::host_time(Launch launch) const {
  const Profile& profile = platform_.machine().profile();
  const int calls = op_ == CollectiveOp::all_to_all ? comm_.size : op_ == CollectiveOp::send_recv ? 1 : 0;
  const int gpus =
      launch == Launch::single_thread ? platform_.cluster().type(platform_.cluster().place(0)).gpu_count() : 1;
  return sim::microseconds(gpus * (profile.get("nccl.issue_us") + calls * profile.get("nccl.issue_peer_us")));
}

void CollectiveBenchmark::check(const BenchmarkOptions& options) const {
  if (options.engine && op_ != CollectiveOp::all_reduce)
    throw input::Error("--engine", "the engines have their own kernels only for all_reduce");
  if (options.algorithm) {
    const std::string_view cause = obstacle(platform_, comm_, op_, *options.algorithm);
    if (!cause.empty())
      throw input::Error("--algorithm",
                         fmt::format("'{}' cannot run this {}: {}", name_of(*options.algorithm), name_of(op_), cause));
  }
  const Algorithm fixed = options.algorithm.value_or(is_pairwise(op_) ? Algorithm::direct : Algorithm::ring);
  if (options.protocol && !Tuner::supports(fixed, *options.protocol)) {
    throw input::Error("--protocol",
                       fmt::format("'{}' cannot run with {}; use simple", name_of(fixed), name_of(*options.protocol)));
  }
}

Choice CollectiveBenchmark::choose(sim::Bytes size, const BenchmarkOptions& options) const {
  std::optional<Choice> mapped;
  if (options.engine && options.algorithm && traits_of(*options.algorithm).maps_peers)
    mapped = engine_kernel(*options.algorithm);
  if (!options.algorithm && !options.protocol) {
    if (options.engine) mapped = engine_all_reduce(platform_, comm_, *options.engine, size);
    if (options.symmetric && !mapped) mapped = symmetric_choice(platform_, comm_, *tuner_, op_, size);
  }
  return mapped ? *mapped : tuner_->choose(op_, size, options.algorithm, options.protocol);
}

BenchmarkPoint CollectiveBenchmark::run(sim::Bytes size, const BenchmarkOptions& options) {
  check(options);
  const bool is_blocking = options.pacing == Pacing::blocking;
  BenchmarkPoint point = {.size = size};
  const Choice whole = choose(size, options);
  const Algorithm algorithm = whole.algorithm;
  Duration longest;
  const std::vector<Phase>& list = phases(algorithm, options.exact);
  for (const Phase& phase : list) {
    const CommunicatorLayout& comm = phase.comm ? *phase.comm : comm_;
    const sim::Bytes part = size * phase.size_share;
    Choice choice = phase.tuner ? phase.tuner->choose(phase.op, part, Algorithm::ring, options.protocol) : whole;
    if (options.channels) {
      const int most = is_pairwise(op_) ? *options.channels : tuner_->most_channels(phase.op, choice.protocol, part);
      choice.channels = std::min(*options.channels, most);
    }
    const Timing timing = time_collective(platform_, comm, phase.graph, phase.op, choice, part);
    Duration time = options.exact ? step_by_step(platform_, phase.graph, timing) : timing.alone;
    // The ranks that end first go on to the next call, so calls in a row take only the mean of the ranks' times.
    if (!is_blocking) time = time - timing.skew;
    // Calls follow each other down a single chain, so all the iterations together fill it only once.
    if (!is_blocking && is_rooted(op_) && (comm_.lanes == 1 || choice.channels == 1)) {
      const Duration flowing = timing.alone - timing.latency;
      const Duration fill = std::max(Duration(), time - timing.fixed - flowing);
      time = time - fill * ((1 - 1.0 / phase.graph.depth) * (1 - 1 / kIterations));
    }
    point.time += time;
    if (time < longest) continue;
    longest = time;
    point.choice = {algorithm, choice.protocol, choice.channels, choice.by_engine};
    point.limit = limit_of(platform_, phase.graph, timing);
    point.limiting_link = is_held_by_link(timing) ? platform_.machine().name(phase.graph.bottleneck) : "";
  }
  const Duration host = host_time(options.launch) * list.size();
  if (is_blocking) {
    point.time += host + sim::microseconds(platform_.machine().profile().get("copy.wait_us"));
  } else if (host > point.time && !options.engine && options.pacing != Pacing::graph) {
    // Calls are issued back to back, so the slower of the host and the GPUs sets the pace. A graph needs no host.
    point.time = host;
    point.limit = "host launch";
    point.limiting_link.clear();
  }
  return point;
}

BenchmarkPoint CollectiveBenchmark::best_allowed(sim::Bytes size, Launch launch) {
  BenchmarkPoint best = run(size, {.launch = launch});
  const auto consider = [&](const BenchmarkOptions& options) {
    if (BenchmarkPoint other = run(size, options); other.time < best.time) best = std::move(other);
  };
  for (const AlgorithmTraits& traits : kAlgorithmTraits) {
    for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
      if (is_pairwise(op_) || !tuner_->allows(op_, traits.value, protocol)) continue;
      consider({.algorithm = traits.value, .protocol = protocol, .launch = launch});
      // Chains in several orders keep one call from following closely on another, and a single chain does not.
      if (is_rooted(op_)) consider({.algorithm = traits.value, .protocol = protocol, .channels = 1, .launch = launch});
    }
  }
  return best;
}

std::vector<std::string> CollectiveBenchmark::link_kinds() const {
  std::set<std::string_view> kinds;
  for (const auto& [way, list] : phases_) {
    for (const Phase& phase : list) {
      for (const sim::Use& load : phase.graph.loads) kinds.insert(platform_.machine().kind(load.resource));
    }
  }
  return {kinds.begin(), kinds.end()};
}

std::vector<BenchmarkPoint> CollectiveBenchmark::run_all(sim::Bytes size, BenchmarkOptions options) {
  const std::optional<Protocol> given = options.protocol;
  std::vector<BenchmarkPoint> points;
  for (std::size_t index = 0; index < kAlgorithmNames.size(); ++index) {
    const auto algorithm = static_cast<Algorithm>(index);
    if (traits_of(algorithm).maps_peers && !options.symmetric && !options.engine) continue;
    if (!obstacle(platform_, comm_, op_, algorithm).empty() || (given && !Tuner::supports(algorithm, *given))) continue;
    options.algorithm = algorithm;
    options.protocol = given;
    BenchmarkPoint best = run(size, options);
    for (const Protocol protocol : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
      if (given || !Tuner::supports(algorithm, protocol) || !tuner_->is_safe(protocol)) continue;
      options.protocol = protocol;
      if (BenchmarkPoint other = run(size, options); other.time < best.time) best = std::move(other);
    }
    points.push_back(std::move(best));
  }
  if (points.empty())
    throw input::Error("--protocol", fmt::format("no algorithm runs {} with it; use simple", name_of(op_)));
  return points;
}

}  // namespace hopcast::cost_models
