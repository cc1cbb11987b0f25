#include "hopcast/cost_models/collectives/timing.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using sim::Duration;

bool uses_nvls(Choice choice) { return traits_of(choice.algorithm).uses_nvswitch; }

bool maps_peers(Choice choice) { return traits_of(choice.algorithm).maps_peers; }

bool is_mostly_latency(const Timing& timing) { return timing.latency / timing.alone > 0.5; }

// The most payload that a channel moves in one step. Pipelines shrink it for a small message, so that more of their
// stages work at once. The rules are those of calcCollChunking in NCCL's src/enqueue.cc.
Bytes chunk_size(const Platform& platform, const CommunicatorLayout& comm, const AlgorithmGraph& graph, Choice choice,
                 Bytes per_channel) {
  const NcclSettings& settings = platform.library().settings();
  // Of the eight slots of a channel's buffer, a ring's chunk takes four and any other takes one.
  Bytes chunk = settings.buffer / (graph.ring_steps > 0 ? 2 : 8);
  if (choice.protocol == Protocol::ll) chunk = sim::kibibytes(32);
  if (choice.protocol == Protocol::ll128) chunk = sim::kibibytes(562.5);
  // Halves the chunk while there are fewer than `count`, as long as it is above `floor`.
  const auto shrink = [&](double count, double floor_kib) {
    while (per_channel < chunk * count && chunk > sim::kibibytes(floor_kib)) chunk = chunk / 2;
  };
  const double local = comm.domains[0].ranks.size();
  if (choice.algorithm == Algorithm::direct && choice.protocol == Protocol::simple) return send_chunk(platform, comm);
  if (uses_nvls(choice)) {
    // A channel's step carries a chunk for every head.
    const double heads = comm.is_networked() ? comm.lanes : local;
    chunk = sim::kibibytes(128);
    const bool is_tree = choice.algorithm == Algorithm::nvls_tree;
    shrink(heads * (is_tree ? 4 : 64), 64);
    shrink(heads * (is_tree ? 1 : 8), 32);
    shrink(heads * (is_tree ? 0 : 2), 16);
    return chunk * heads;
  }
  if (choice.algorithm == Algorithm::tree && choice.protocol == Protocol::ll128) {
    const double stages = 1 + std::floor(std::log2(comm.domains.size())) + 0.1 * local;
    shrink(stages * 64 / local, 128);
    shrink(stages * 16 / local, 32);
  }
  if (choice.algorithm == Algorithm::tree && choice.protocol == Protocol::simple && settings.shrinks_tree_chunks) {
    const double depth = local - 1 + std::floor(std::log2(comm.domains.size()));
    shrink(8 * depth, 128);
    shrink(4 * depth, 64);
    shrink(depth, 32);
  }
  if (choice.algorithm == Algorithm::pat) shrink(32, 64);
  if (choice.algorithm == Algorithm::collnet) shrink(8 * local, 64);
  return chunk;
}

// Outside the steps: the launch, visiting every peer, and copying the rank's own part.
Duration start_time(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Choice choice,
                    Bytes size) {
  const NcclConstants& constants = platform.library().constants();
  const topology::Gpu& gpu = platform.cluster().gpu(comm.first());
  const auto generation = static_cast<int>(gpu.generation);
  double us = choice.by_engine ? constants.engine_start_us : constants.base_us[static_cast<int>(choice.protocol)];
  if (op == CollectiveOp::all_to_all) {
    const double local = comm.domains[0].ranks.size();
    us += constants.local_peer_us * (local - 1) + constants.remote_peer_us * (comm.size - local);
  }
  const double exposed = op == CollectiveOp::all_gather   ? constants.gather_copy_exposed[generation]
                         : op == CollectiveOp::all_to_all ? 1
                                                          : 0;
  return sim::microseconds(us * constants.latency_scale[generation]) +
         size / comm.size * 2 * exposed / (gpu.memory_rate * constants.memory_share[generation]);
}

// Simple stages its data, so the last chunk is still to be copied out when the links fall idle. And channels drift
// apart as in a random walk, so the last has to catch up alone.
Duration drain_time(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, Bytes per_channel) {
  const NcclConstants& constants = platform.library().constants();
  const Choice& choice = timing.choice;
  const Bytes chunk = std::min(timing.chunk, per_channel / timing.steps);
  if (choice.protocol != Protocol::simple || maps_peers(choice) || chunk == Bytes()) return {};
  const double last = uses_nvls(choice)                       ? constants.nvls_drain_chunks
                      : choice.algorithm == Algorithm::direct ? constants.send_drain_chunks
                                                              : constants.drain_chunks;
  const double drift = choice.algorithm == Algorithm::direct ? constants.send_drift : constants.channel_drift;
  const double loops = std::max(1.0, per_channel / chunk / std::max(1, graph.ring_steps));
  const double rate = step_costs(platform, timing.generation, Transport::nvlink, choice).channel_rate;
  return sim::seconds((last + drift * std::sqrt(loops - 1)) * chunk.count() / rate) *
         constants.drain_scale[static_cast<int>(timing.generation)];
}

// A chunk passes all a ring's hops but one in each pass, and the slowest chunk is spared the shortest. That takes as
// many short hops in a row as there are passes.
int spared_hops(const CommunicatorLayout& comm, CollectiveOp op) {
  const int passes = op == CollectiveOp::all_reduce ? 2 : 1;
  return std::ssize(comm.domains[0].ranks) > passes ? passes : 0;
}

// The slowest chunk has these steps left after it last crosses the network. It is later still if it spends them
// queued behind other chunks on the slowest connection.
int queued_steps(const CommunicatorLayout& comm, CollectiveOp op) {
  const int local = static_cast<int>(comm.domains[0].ranks.size());
  return comm.is_networked() ? std::max(0, local - 1 - spared_hops(comm, op)) : 0;
}

struct Cap {
  double seconds = 0;
  std::string_view cause;
};

// How many connections keep a proxy thread busy together. A tree's chunks come back down about half its depth after
// they went up, so the two ways meet only if there are enough chunks.
double proxy_sharers(const AlgorithmGraph& graph, const Timing& timing, const Stage& stage) {
  const double meeting = std::min(1.0, (timing.steps - 1) / (graph.depth / 2.0));
  return std::lerp(stage.proxy_load_alone, stage.proxy_load, meeting);
}

// Short messages go eagerly, with no handshake.
double posting_seconds(const NcclConstants& constants, double bytes, double messages) {
  const double each = bytes / messages;
  return messages * constants.proxy_message_us * 1e-6 * each / (each + constants.eager_bytes);
}

// A channel reads host memory in bursts, and waits for each before it asks for the next. The channels largely keep
// step, so the links are idle for a part of that time. And a ring's first step only uploads and its last only
// downloads, which leaves one direction idle.
double bounce_seconds(const NcclConstants& constants, double reading, double on_links, double ring_steps) {
  const double waiting = constants.host_wait_share * std::min(reading, on_links);
  const double one_way = constants.host_one_way_share * on_links / ring_steps;
  return std::max(reading, on_links) + waiting + one_way;
}

Cap cap_of(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, const Stage& stage) {
  constexpr double kSlots = 8;  // of a channel's buffer
  const Choice& choice = timing.choice;
  const NcclConstants& constants = platform.library().constants();
  const double volume = timing.volume.count();
  // An engine's kernel has enough SMs to fill the links, but it reads over them rather than writes.
  if (choice.by_engine && !uses_nvls(choice))
    return {volume * stage.alone / constants.engine_link_share, kChannelLimit};

  // Every NVLS channel has a connection for each head, in one of the two trees.
  const bool is_shared = uses_nvls(choice) && stage.transport == Transport::network;
  const double channels = choice.channels / (is_shared ? 2 : graph.lanes);
  const double payload = volume / inflation(choice.protocol) * stage.share / channels;
  Cap cap = {payload / step_costs(platform, timing.generation, stage.transport, choice).channel_rate, kChannelLimit};
  const bool is_simple_ring = graph.ring_steps > 0 && choice.protocol == Protocol::simple;
  if (stage.transport == Transport::shm) {
    cap = {
        bounce_seconds(constants, cap.seconds, volume * stage.alone, is_simple_ring ? timing.steps : sim::kUnlimited),
        kBounceLimit};
  } else if (is_simple_ring) {
    // After a ring's last step the channel still has to take in what it received.
    cap.seconds *= (timing.steps + 1) / timing.steps;
  }
  // The smaller its chunks, the more often a channel stops for their flags.
  if (stage.transport == Transport::nvls && !maps_peers(choice))
    cap.seconds += timing.steps * constants.nvls_chunk_us * 1e-6;
  // A receiver copies out of its queue, or sums, only once a peer's part has all arrived.
  const bool is_queued_shot =
      maps_peers(choice) && choice.protocol == Protocol::simple && platform.library().queues_shots();
  if (is_queued_shot) cap.seconds += volume * stage.alone;
  if (choice.algorithm == Algorithm::direct) {
    // Each chunk but the first waits for a slot.
    cap.seconds += std::max(0.0, payload / timing.chunk.count() - 1) * constants.send_chunk_us * 1e-6;
  } else if (stage.transport == Transport::network && payload > 0) {
    // One proxy thread posts the messages of all a GPU's connections. A Simple ring sends each chunk as two slices.
    const double messages = timing.steps * (is_simple_ring ? 2 : 1) * channels;
    cap.seconds += proxy_sharers(graph, timing, stage) * posting_seconds(constants, volume * stage.share, messages);
  }
  if (stage.transport == Transport::network) {
    // A slot is free again only when the receiver's word comes back, so a channel sends one buffer in a round trip.
    const Bytes buffer = is_simple_ring ? platform.library().settings().buffer : timing.chunk * kSlots;
    const double waiting = (payload / buffer.count() - 1) * 2 * stage.latency.seconds();
    if (waiting > cap.seconds) cap = {waiting, kBufferLimit};
  }
  cap.seconds = std::max(cap.seconds, volume * stage.capped);
  return cap;
}

}  // namespace

StepCosts step_costs(const Platform& platform, topology::Generation generation, Transport transport, Choice choice) {
  const NcclConstants& constants = platform.library().constants();
  const auto g = static_cast<int>(generation);
  const auto p = static_cast<int>(choice.protocol);
  double sync_us = constants.nvlink_step_us[p];
  double delay_us = 0;
  double gb_s = constants.channel_gb_s[p] * constants.channel_scale[g];
  if (transport == Transport::nvls) {
    // Its warps keep several chunks in flight, so the round trip delays a chunk without stalling the next.
    sync_us = 0;
    delay_us = (maps_peers(choice) ? constants.multimem_step_us : constants.nvls_step_us) * constants.latency_scale[g];
    gb_s = choice.by_engine ? constants.engine_multimem_gb_s[g] : constants.nvls_channel_gb_s[g];
    if (choice.algorithm == Algorithm::nvls_tree) gb_s *= constants.nvls_tree_share[g];
  }
  if (transport == Transport::pcie || transport == Transport::shm) sync_us = constants.pcie_step_us[p];
  if (choice.by_engine && transport == Transport::nvlink) sync_us = constants.engine_barrier_us;
  sync_us *= constants.latency_scale[g];
  if (choice.by_engine && transport == Transport::pcie) sync_us = constants.engine_pcie_barrier_us;
  // LL128 makes the same single flight as LL. The rest of its step is spent in the SM, whatever the link.
  if (choice.protocol == Protocol::ll128) sync_us += constants.ll128_pack_us;
  if (choice.algorithm == Algorithm::tree) sync_us *= constants.tree_step_share[p];
  if (transport == Transport::shm) gb_s = std::min(gb_s, constants.host_channel_gb_s[p]);
  if (transport == Transport::network) {
    // The kernel runs ahead of its proxy, so only the NIC's message rate holds the wire up.
    sync_us = 0;
    delay_us = constants.proxy_us[p];
    // Before Hopper a NIC's writes may land after its completion does. LL and LL128 carry flags in the data instead.
    if (choice.protocol == Protocol::simple && compute_capability(generation) < 90) delay_us += constants.flush_us;
    gb_s = std::min(gb_s, constants.network_channel_gb_s[p]);
    if (platform.machine().network() == topology::Network::tcp) {
      const NcclSettings& settings = platform.library().settings();
      const int sockets = std::max(1, settings.socket_threads * settings.sockets_per_thread);
      gb_s = std::min(gb_s, sockets * platform.machine().links().socket_rate.gigabytes_per_second());
    }
  }
  return {sim::microseconds(sync_us), sim::microseconds(delay_us), 1e9 * gb_s,
          choice.algorithm == Algorithm::tree && choice.protocol == Protocol::ll && transport != Transport::network};
}

double least_seconds(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, const Stage& stage) {
  return cap_of(platform, graph, timing, stage).seconds;
}

Duration window_delay(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, const Stage& stage) {
  // Ten segments, which a connection may send before any is acknowledged (RFC 6928).
  constexpr double kInitialWindow = 14600;
  if (stage.transport != Transport::network || platform.machine().network() != topology::Network::tcp) return {};
  const double channels = timing.choice.channels / graph.lanes;
  const double message = timing.volume.count() * stage.share / timing.steps / channels;
  const double round_trips = platform.library().constants().socket_round_trips * message / (message + kInitialWindow);
  return stage.latency * (2 * round_trips);
}

Timing time_collective(const Platform& platform, const CommunicatorLayout& comm, const AlgorithmGraph& graph,
                       CollectiveOp op, Choice choice, Bytes size) {
  const Bytes per_channel = size * graph.volume / choice.channels;
  const NcclConstants& constants = platform.library().constants();
  const OwnScales& own = comm.is_networked() ? constants.across_nodes : constants.within_node;
  const double own_bytes = choice.by_engine ? 1 : own.bytes[static_cast<int>(op)];
  const double own_latency = choice.by_engine ? 1 : own.latency[static_cast<int>(op)];
  Timing timing = {.choice = choice,
                   .generation = platform.cluster().gpu(comm.first()).generation,
                   .chunk = chunk_size(platform, comm, graph, choice, per_channel),
                   .volume = size * graph.volume * inflation(choice.protocol) * own_bytes};
  // Slices overlap the loops of a long ring, so its latency is paid once.
  if (graph.ring_steps > 0) timing.steps = graph.ring_steps;
  const bool is_pipelined = choice.algorithm != Algorithm::direct && (!maps_peers(choice) || uses_nvls(choice));
  if (graph.ring_steps == 0 && is_pipelined) timing.steps = std::max(1.0, std::ceil(per_channel / timing.chunk));

  // All in seconds. A chunk takes `hop` to cross a connection, which can start one every `period`.
  double chain = 0;
  double tail = 0;  // of a chunk that cuts through, behind its head
  double longest_hop = 0;
  double shortest_hop = sim::kUnlimited;
  double period = 0;
  double by_links = 0;
  double by_caps = 0;
  const double volume = timing.volume.count();
  for (const Stage& stage : graph.stages) {
    const StepCosts costs = step_costs(platform, timing.generation, stage.transport, choice);
    const auto [capped, cause] = cap_of(platform, graph, timing, stage);
    const double busy = costs.sync.seconds() + std::max(volume * stage.alone, capped) / timing.steps;
    const double hop = busy + (costs.delay + stage.latency + window_delay(platform, graph, timing, stage)).seconds();
    const double overlapped = costs.cuts_through ? busy - costs.sync.seconds() : 0;
    chain += stage.count * (hop - overlapped);
    tail = std::max(tail, overlapped);
    longest_hop = std::max(longest_hop, hop);
    shortest_hop = std::min(shortest_hop, hop);
    period = std::max({period, busy, volume * stage.crowded / timing.steps});
    by_links = std::max(by_links, volume * stage.crowded);
    if (capped > by_caps) timing.capped_by = cause;
    by_caps = std::max(by_caps, capped);
  }
  // A ring is held up either by a chunk going round or by its slowest connection; a pipeline fills and then streams.
  const double streaming = (timing.steps - 1) * period;
  const double stepping = graph.ring_steps > 0 ? std::max(timing.steps * chain, streaming + longest_hop)
                                               : streaming + std::max(chain + tail, longest_hop);
  const double flowing = std::max(by_links, by_caps);
  // Channels with time to spare do part of their draining while the links are still busy.
  const double exposed = flowing > 0 ? by_caps / flowing : 0;
  timing.fixed =
      start_time(platform, comm, op, choice, size) + drain_time(platform, graph, timing, per_channel) * exposed;
  timing.latency = timing.fixed + sim::seconds(std::max(0.0, stepping - flowing));
  if (graph.ring_steps > 0) {
    const double slowest_round = timing.steps * chain + spared_hops(comm, op) * (chain - shortest_hop) +
                                 queued_steps(comm, op) * std::max(0.0, period - shortest_hop);
    timing.skew = sim::seconds(std::max(0.0, slowest_round - std::max(stepping, flowing)));
    timing.latency += timing.skew;
  }
  if (own_latency != 1) {
    for (Duration* part : {&timing.fixed, &timing.latency, &timing.skew}) *part = *part * own_latency;
  }
  timing.cap = by_caps > 0 ? volume / by_caps : sim::kUnlimited;
  timing.alone = timing.latency + sim::seconds(flowing);
  timing.is_link_bound = by_links >= by_caps;
  return timing;
}

bool is_held_by_link(const Timing& timing) { return timing.is_link_bound && !is_mostly_latency(timing); }

std::string limit_of(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing) {
  if (is_held_by_link(timing)) return std::string(platform.machine().kind(graph.bottleneck));
  return std::string(is_mostly_latency(timing) ? kLatencyLimit : timing.capped_by);
}

}  // namespace hopcast::cost_models
