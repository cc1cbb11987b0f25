#include "hopcast/tools/commands/support/hashing_range.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {

namespace {

topology::Cluster with_later_seed(const topology::Cluster& cluster, int offset) {
  topology::ClusterSpec spec = cluster.spec();
  spec.fabric.routing_seed += offset;
  topology::Cluster other(std::move(spec));
  other.set_flaws(cluster.flaws());
  return other;
}

}  // namespace

void add_hashing_range(Answer& answer, const topology::Cluster& cluster, std::string_view subject, sim::Duration time,
                       const std::function<sim::Duration(const topology::Cluster&)>& time_on) {
  constexpr int kSeeds = 5;
  // Each seed costs as much as the answer.
  constexpr int kMostGpus = 32'768;
  if (cluster.spec().fabric.routing != topology::Routing::ecmp || cluster.gpu_count() > kMostGpus) return;
  std::vector<sim::Duration> times(kSeeds, time);
  try {
    tbb::parallel_for(1, kSeeds, [&](int offset) { times[offset] = time_on(with_later_seed(cluster, offset)); });
  } catch (const planner::TooLarge&) {
    // Another seed may fold less well, and the answer itself still stands.
    return;
  }
  const auto [least, most] = std::ranges::minmax(times);
  answer.json["ecmp"] = {{"seeds", kSeeds}, {"range_s", {least.seconds(), most.seconds()}}};
  const std::string range = to_string(least) == to_string(most)
                                ? to_string(least)
                                : fmt::format("from {} to {}", to_string(least), to_string(most));
  answer.text +=
      "\n" + paragraph(fmt::format("ECMP hashes each connection onto one uplink, and each launch hashes anew. "
                                   "Over {} values of routing_seed, {} takes {}.",
                                   kSeeds, subject, range));
}

}  // namespace hopcast::tools
