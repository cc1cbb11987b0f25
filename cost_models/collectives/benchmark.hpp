// Collectives over every GPU of a cluster, timed as nccl-tests times them.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/cost_models/collectives/mapped_kernels.hpp"
#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"

namespace hopcast::cost_models {

// What drives the GPUs: a process for each, a thread for each, or one thread for all those of a node.
enum class Launch { process, thread, single_thread };
inline constexpr std::array<std::string_view, 3> kLaunchNames = {"process", "thread", "single-thread"};

// How one call follows another: issued back to back, replayed from a CUDA graph, or once the last has been waited for.
enum class Pacing { back_to_back, graph, blocking };

// What is left out is NCCL's to choose.
struct BenchmarkOptions {
  std::optional<Algorithm> algorithm;
  std::optional<Protocol> protocol;
  std::optional<int> channels;
  Launch launch = Launch::process;
  bool exact = false;                   // step by step on the engine
  bool symmetric = false;               // the buffers are registered as symmetric memory
  std::optional<ServingEngine> engine;  // which dispatches an all-reduce, in a CUDA graph
  Pacing pacing = Pacing::back_to_back;
};

// From the flags of `collective`, or a measurement that has the same keys.
BenchmarkOptions read_benchmark_options(const input::Object& flags);

struct BenchmarkPoint {
  sim::Bytes size;
  sim::Duration time;
  Choice choice;
  std::string limit;          // as limit_of gives it, or "host launch"
  std::string limiting_link;  // in full, if the limit is one
};

// Refers to `platform`, which must outlive it. Each algorithm is wired once, for all sizes.
class CollectiveBenchmark {
 public:
  CollectiveBenchmark(const Platform& platform, CollectiveOp op);
  CollectiveBenchmark(const CollectiveBenchmark&) = delete;

  // Throws input::Error if the machine cannot run it that way.
  BenchmarkPoint run(sim::Bytes size, const BenchmarkOptions& options);

  // Each algorithm that the machine can run, with its fastest protocol unless one is given. Those that map their
  // peers count only with symmetric memory or an engine.
  std::vector<BenchmarkPoint> run_all(sim::Bytes size, BenchmarkOptions options);
  // The fastest of the choices that the library had, by default or from its settings.
  BenchmarkPoint best_allowed(sim::Bytes size, Launch launch);
  const CommunicatorLayout& comm() const { return comm_; }
  const Tuner& tuner() const { return *tuner_; }
  // Those that the runs so far have put traffic on.
  std::vector<std::string> link_kinds() const;

 private:
  struct Phase {
    CollectiveOp op = CollectiveOp::all_reduce;
    double size_share = 1;
    std::optional<CommunicatorLayout> comm;  // the first of several that run side by side; empty for the whole
    AlgorithmGraph graph;
    std::unique_ptr<const Tuner> tuner = {};  // of `comm`, to which it refers
  };

  const std::vector<Phase>& phases(Algorithm algorithm, bool exact);
  std::vector<Phase> hierarchical_phases(bool exact) const;
  void check(const BenchmarkOptions& options) const;
  Choice choose(sim::Bytes size, const BenchmarkOptions& options) const;
  sim::Duration host_time(Launch launch) const;

  const Platform& platform_;
  CollectiveOp op_;
  CommunicatorLayout comm_;
  std::unique_ptr<const Tuner> tuner_;
  std::map<std::pair<Algorithm, bool>, std::vector<Phase>> phases_;
};

}  // namespace hopcast::cost_models
