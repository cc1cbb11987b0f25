// Other ordinary ways to build a machine of the same GPUs. A log that is slow for the usual one may be of these.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hopcast/validate/doctor/evidence.hpp"

namespace hopcast::validate {

struct Build {
  std::string what;                                       // "8 NICs of 200 Gb/s in each node"
  std::vector<std::pair<std::string, std::string>> keys;  // of a cluster file, with their values
  double prior = 1;                                       // as against 1 for each cause of a fault
};

// Of the GPU's usual machine, on the same scale.
inline constexpr double kUsualBuildPrior = 8;

// Those that differ in links which the logs cross. With `keeps_stated`, none changes a key that a description has.
std::vector<Build> builds_for(const std::vector<Log>& logs, bool keeps_stated);

// Throws input::Error if there is no such machine.
topology::Cluster built_as(const Log& log, const Build& build);

}  // namespace hopcast::validate
