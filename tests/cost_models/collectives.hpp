// A machine, given by the members of a cluster file, on which tests run collectives.
#pragma once

#include <numeric>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::cost_models {

inline constexpr sim::Bytes kHuge = sim::gibibytes(64);
inline constexpr const char* kDgx = R"("gpu": "h100-sxm")";

struct CollectiveBench {
  explicit CollectiveBench(const std::string& machine, Profile constants = Profile::defaults())
      : cluster(testing::cluster(machine)), profile(std::move(constants)), platform(cluster, profile) {
    std::vector<Rank> ranks(cluster.gpu_count());
    std::iota(ranks.begin(), ranks.end(), 0);
    comm = lay_out_communicator(platform, ranks);
  }
  BenchmarkPoint run(CollectiveOp op, sim::Bytes size, const BenchmarkOptions& options = {}) const {
    return CollectiveBenchmark(platform, op).run(size, options);
  }
  const NcclSettings& settings() const { return platform.library().settings(); }

  topology::Cluster cluster;
  Profile profile;
  Platform platform;
  CommunicatorLayout comm;
};

// Size over time, on links that carry nothing but payload.
inline double ideal_gb_s(const std::string& machine, CollectiveOp op, Algorithm algorithm,
                         Profile profile = testing::ideal_profile()) {
  testing::set_all(profile, "kernel.memory_share", 1e6);
  return (kHuge / CollectiveBench(machine, profile).run(op, kHuge, {algorithm, Protocol::simple}).time)
      .gigabytes_per_second();
}

// Such as "ring simple 24", which ends with the channels.
inline std::string choice(const std::string& machine, CollectiveOp op, sim::Bytes size,
                          const BenchmarkOptions& options = {}) {
  const Choice chosen = CollectiveBench(machine).run(op, size, options).choice;
  return std::string(name_of(chosen.algorithm)) + " " + std::string(name_of(chosen.protocol)) + " " +
         std::to_string(chosen.channels);
}

}  // namespace hopcast::cost_models
