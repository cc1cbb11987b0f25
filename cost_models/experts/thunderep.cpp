// arXiv:2609.40093: an all-gather in which each GPU uploads its shard once for all the others to read, and a
// reduce-scatter in which each uploads every other's part.
#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/cost_models/experts/chunks.hpp"

namespace hopcast::cost_models {

namespace {

// Up to the sender's host memory, and down from it.
std::array<Path, 2> bounce(const ExpertGroup& group, int from, int to, Access access) {
  const topology::Cluster& cluster = group.platform().cluster();
  const topology::Place sender = cluster.place(group.rank(from));
  const topology::DeviceId owner = cluster.type(sender).gpu_device(sender.gpu);
  std::array<Path, 2> legs;
  add_upload(legs[0], group.machine(), sender, owner, access);
  add_download(legs[1], group.machine(), cluster.place(group.rank(to)), owner, access);
  return legs;
}

// Decode-sized shards are moved by one kernel, and others by copy engines, in chunks so that both directions work.
Access access_for(sim::Bytes shard) {
  const bool by_kernel = shard <= sim::kibibytes(256);
  const sim::Bytes chunk = std::min(shard, std::clamp(shard / 8, sim::kibibytes(256), sim::mebibytes(4)));
  return {by_kernel ? Mover::kernel : Mover::copy_engine, chunk, true};
}

// From a chunk being ready to go up until it can come down, apart from its time on the links.
sim::Duration handover_time(const Profile& profile, Access access) {
  if (access.mover == Mover::kernel) return {};
  return sim::microseconds(profile.get("copy.setup_us") + profile.get("copy.staging_us") +
                           profile.get("copy.read_setup_us"));
}

}  // namespace

AggregateFlow thunderep_flow(const ExpertGroup& group, const ExchangeRequest& request) {
  const Machine& machine = group.machine();
  const sim::Bytes shard = request.token * request.tokens;
  const Access access = access_for(shard);
  const bool by_kernel = access.mover == Mover::kernel;
  const sim::Bytes chunk = access.message;
  const double chunks = std::ceil(shard / chunk);
  const int peers = group.size() - 1;
  const double uploads = request.phase == traces::kDispatch ? 1 : peers;

  DestinationPaths paths;
  paths.begin_destination();
  sim::Duration fill;
  double read_seconds = 0;
  for (int from = 0; from < group.size(); ++from) {
    for (int to = 0; to < group.size(); ++to) {
      if (from == to) continue;
      const std::array legs = bounce(group, from, to, access);
      paths.add(legs[0], uploads / peers);
      paths.add(legs[1]);
      fill = std::max(
          fill, sim::seconds(chunk.count() * seconds_per_byte(machine, legs[0])) + legs[0].latency + legs[1].latency);
      read_seconds = std::max(read_seconds, shard.count() * peers / legs[1].cap);
    }
  }
  const Profile& profile = machine.profile();
  const double copies = chunks * (uploads + peers);
  return {.setup = sim::microseconds(
              by_kernel ? profile.get("kernel.fixed_us", name_of(machine.cluster().gpu(group.rank(0)).generation))
                        : profile.get("copy.wait_us")),
          .least_seconds = by_kernel ? read_seconds : copies * 1e-6 * profile.get("copy.issue_us"),
          .held_by = by_kernel ? "reads in flight" : "issuing copies",
          .delay = fill + handover_time(profile, access),
          .tally = {paths.loads(std::array{shard.count()}), {{shard / chunks, copies * group.size()}}}};
}

ChunkedExchange thunderep_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow) {
  const sim::Bytes shard = request.token * request.tokens;
  const Access access = access_for(shard);
  const double chunks = shard / access.message;
  ChunkedExchange exchange = {.before = flow.setup};
  std::vector<int> uploads(group.size(), -1);  // each rank's latest
  for_each_pair(group, request.phase, [&](const RankPair& pair) {
    const auto [up, down] = bounce(group, pair.from, pair.to, access);
    int& upload = uploads[pair.from];
    if (upload < 0 || request.phase == traces::kCombine) {
      upload = exchange.add({.loads = up.loads,
                             .bytes = shard.count(),
                             .chunks = chunks,
                             .latency = up.latency + handover_time(group.machine().profile(), access)});
    }
    const int download = exchange.add(
        {.loads = down.loads, .bytes = shard.count(), .chunks = chunks, .latency = down.latency, .worker = pair.to});
    exchange.feed(upload, download);
  });
  return exchange;
}

}  // namespace hopcast::cost_models
