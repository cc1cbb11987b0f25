#include "hopcast/cost_models/collectives/timing.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using sim::Duration;

// The most payload that a channel moves in one chunk: a slot of its buffer, or four in a Simple ring.
Bytes largest_chunk(const Nccl& nccl, const Team& team, const Wiring& wiring, Choice choice) {
  const NcclSettings& settings = nccl.settings();
  if (choice.protocol == Protocol::ll) return sim::kibibytes(32);
  if (choice.protocol == Protocol::ll128) return sim::kibibytes(562.5);
  if (choice.algorithm == Algorithm::nvls || choice.algorithm == Algorithm::nvls_tree) return sim::kibibytes(128);
  if (choice.algorithm != Algorithm::direct) return settings.buffer / (wiring.ring_steps > 0 ? 2 : 8);
  if (team.is_networked()) return settings.net_chunk.value_or(sim::kibibytes(128));
  return sim::kibibytes(team.domains[0].rings_on_nvlink ? 512 : 128);
}

// Trees shrink their chunks until there are enough to keep the pipeline full.
Bytes pipeline_chunk(Bytes largest, Bytes per_channel, const Wiring& wiring, CollectiveOp op) {
  constexpr double kChunksPerStage = 4;
  Bytes chunk = largest;
  while (!is_rooted(op) && chunk >= sim::kibibytes(64) && per_channel < chunk * kChunksPerStage * wiring.depth)
    chunk = chunk / 2;
  return chunk;
}

// Outside the steps: the launch, copying out the last chunk and the rank's own part, and visiting every peer.
Duration fixed_time(const Nccl& nccl, const Team& team, CollectiveOp op, Choice choice, Bytes size, Bytes chunk) {
  const NcclConstants& constants = nccl.constants();
  const topology::Gpu& gpu = nccl.cluster().gpu(team.first());
  const auto generation = static_cast<int>(gpu.generation);
  double us = constants.base_us[static_cast<int>(choice.protocol)];
  if (op == CollectiveOp::all_to_all) {
    const double local = team.domains[0].ranks.size();
    us += constants.local_peer_us * (local - 1) + constants.remote_peer_us * (team.size - local);
  }
  Duration time = sim::microseconds(us * constants.latency_scale[generation]);
  if (choice.protocol == Protocol::simple) {
    const double rate = step_costs(nccl, gpu.generation, Transport::nvlink, choice.protocol).channel_rate;
    time += sim::seconds(constants.drain_chunks * chunk.count() / rate);
  }
  if (op == CollectiveOp::all_gather || op == CollectiveOp::all_to_all) {
    time += size / team.size * 2 * constants.own_copy_exposed / (gpu.memory_rate * constants.memory_share[generation]);
  }
  return time;
}

}  // namespace

StepCosts step_costs(const Nccl& nccl, topology::Generation generation, Transport transport, Protocol protocol) {
  const NcclConstants& constants = nccl.constants();
  const auto g = static_cast<int>(generation);
  const auto p = static_cast<int>(protocol);
  double sync_us = constants.nvlink_step_us[p];
  double delay_us = 0;
  double gb_s = constants.channel_gb_s[p] * constants.channel_scale[g];
  if (transport == Transport::nvls) {
    // Its warps keep several chunks in flight, so the round trip delays a chunk without stalling the next.
    sync_us = 0;
    delay_us = constants.nvls_step_us * constants.latency_scale[g];
    gb_s = constants.nvls_channel_gb_s[g];
  }
  if (transport == Transport::pcie || transport == Transport::shm) sync_us = constants.pcie_step_us[p];
  if (transport == Transport::shm) gb_s = std::min(gb_s, constants.host_channel_gb_s[p]);
  if (transport == Transport::network) {
    // The kernel runs ahead of its proxy, so only the NIC's message rate holds the wire up.
    sync_us = 0;
    delay_us = constants.proxy_us[p];
    gb_s = std::min(gb_s, constants.network_channel_gb_s[p]);
    if (nccl.machine().network() == topology::Network::tcp)
      gb_s = std::min(gb_s, nccl.machine().links().socket_rate.gigabytes_per_second());
  }
  return {sim::microseconds(sync_us * constants.latency_scale[g]), sim::microseconds(delay_us), 1e9 * gb_s};
}

Timing time_collective(const Nccl& nccl, const Team& team, const Wiring& wiring, CollectiveOp op, Choice choice,
                       Bytes size) {
  const Bytes payload = size * wiring.volume;
  Timing timing = {.choice = choice,
                   .generation = nccl.cluster().gpu(team.first()).generation,
                   .volume = payload * inflation(choice.protocol)};

  const Bytes per_channel = payload / choice.channels;
  Bytes chunk = largest_chunk(nccl, team, wiring, choice);
  if (wiring.ring_steps > 0) {
    // Slices overlap the loops of a long ring, so its latency is paid once.
    timing.steps = wiring.ring_steps;
  } else if (choice.algorithm != Algorithm::direct) {
    chunk = pipeline_chunk(chunk, per_channel, wiring, op);
    timing.steps = std::max(1.0, std::ceil(per_channel / chunk));
  }
  timing.fixed = fixed_time(nccl, team, op, choice, size, std::min(chunk, per_channel / timing.steps));

  // All in seconds. A chunk takes `hop` to cross a connection, which can start one every `period`.
  double chain = 0;
  double longest_hop = 0;
  double period = 0;
  double by_links = 0;
  double by_caps = 0;
  const double volume = timing.volume.count();
  for (const Stage& stage : wiring.stages) {
    const StepCosts costs = step_costs(nccl, timing.generation, stage.transport, choice.protocol);
    const double capped =
        std::max(volume * stage.capped, per_channel.count() * stage.share * wiring.lanes / costs.channel_rate);
    const double busy = costs.sync.seconds() + std::max(volume * stage.alone, capped) / timing.steps;
    const double hop = busy + (costs.delay + stage.latency).seconds();
    chain += stage.count * hop;
    longest_hop = std::max(longest_hop, hop);
    period = std::max({period, busy, volume * stage.crowded / timing.steps});
    by_links = std::max(by_links, volume * stage.crowded);
    by_caps = std::max(by_caps, capped);
  }
  // A ring is held up either by a chunk going round or by its slowest connection; a pipeline fills and then streams.
  const double streaming = (timing.steps - 1) * period;
  const double stepping = wiring.ring_steps > 0 ? std::max(timing.steps * chain, streaming + longest_hop)
                                                : streaming + std::max(chain, longest_hop);
  const double flowing = std::max(by_links, by_caps);
  timing.latency = timing.fixed + sim::seconds(std::max(0.0, stepping - flowing));
  timing.cap = by_caps > 0 ? volume / by_caps : sim::kUnlimited;
  timing.alone = timing.latency + sim::seconds(flowing);
  timing.is_link_bound = by_links >= by_caps;
  return timing;
}

std::string limit_of(const Nccl& nccl, const Wiring& wiring, const Timing& timing) {
  if (timing.latency / timing.alone > 0.5) return "latency";
  if (!timing.is_link_bound) return "channels";
  return std::string(nccl.machine().kind(wiring.bottleneck));
}

}  // namespace hopcast::cost_models
