// DeepEP's two kinds of kernel, as github.com/deepseek-ai/DeepEP and arXiv:2412.19437, section 3.2.2, describe them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/cost_models/experts/chunks.hpp"
#include "hopcast/sim/symmetry.hpp"

namespace hopcast::cost_models {
namespace {

// Kernels write to their peers whatever NCCL's rules would allow.
Path peer_write(const ExpertGroup& group, Rank from, Rank to) {
  const topology::Cluster& cluster = group.nccl().cluster();
  const topology::Place a = cluster.place(from);
  const topology::Place b = cluster.place(to);
  const topology::NodeType& type = cluster.type(a);
  Path path;
  if (has_nvlink(cluster, a, b)) {
    add_nvlink(path, group.machine(), a, b, kByKernel);
  } else {
    add_write(path, group.machine(), a, type.host_route(type.gpu_device(a.gpu), type.gpu_device(b.gpu)), kByKernel);
  }
  return path;
}

Path rdma_write(const ExpertGroup& group, Rank from, Rank to) {
  const auto end = [&](Rank rank) {
    const topology::Place place = group.nccl().cluster().place(rank);
    const std::vector<int>& nics = group.nccl().cluster().type(place).nearest_nics(place.gpu);
    return NetworkEnd{place, nics[place.gpu % nics.size()]};
  };
  Path path;
  add_network(path, group.machine(), end(from), end(to), sim::kibibytes(128), sim::blend(from, to));
  return path;
}

struct Relays {
  Lanes between;  // by node: to the GPU there with the sender's own index
  Lanes within;   // by member: on from those GPUs
};

using Write = Path (*)(const ExpertGroup& group, Rank from, Rank to);

// Dispatch goes towards the rank that holds the experts, and combine comes back.
Path directed(Write write, const ExpertGroup& group, traces::Phase phase, Rank owner, Rank holder) {
  return phase == traces::kDispatch ? write(group, owner, holder) : write(group, holder, owner);
}

Relays find_relays(const ExpertGroup& group, traces::Phase phase) {
  Relays relays;
  for (const Domain& target : group.team().domains) {
    std::vector<double> served(target.ranks.size());
    relays.between.begin_lane();
    for (const Domain& source : group.team().domains) {
      for (std::size_t index = 0; index < source.ranks.size(); ++index) {
        ++served[index % served.size()];
        if (&source != &target)
          relays.between.add(
              directed(rdma_write, group, phase, source.ranks[index], target.ranks[index % served.size()]));
      }
    }
    for (const Rank holder : target.ranks) {
      relays.within.begin_lane();
      for (std::size_t relay = 0; relay < served.size(); ++relay) {
        if (target.ranks[relay] != holder)
          relays.within.add(directed(peer_write, group, phase, target.ranks[relay], holder), served[relay]);
      }
    }
  }
  return relays;
}

double sum_of(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

double link_seconds(const Machine& machine, const std::vector<Load>& loads) {
  return time_haul(machine, {.tally = {loads}}).flowing.seconds();
}

// A pair of SMs is a channel. The stages form a pipeline, which hands on a chunk of each channel's tokens at a time.
double chunk_share(const Profile& profile, const Shipment& shipment, int sms) {
  const double tokens = profile.get("deepep.chunk_tokens", traces::kPhaseNames[shipment.phase]) * sms / 2;
  return std::min(1.0, tokens / shipment.tokens);
}

// Each sender's count follows its tokens. Only then does the receiver pack them by expert, or sum them.
sim::Duration low_latency_unpacking(const ExpertGroup& group, const Shipment& shipment) {
  const Profile& profile = group.machine().profile();
  const std::vector<double> bytes = shipment.bytes(shipment.to_rank);
  const topology::Gpu& gpu = group.nccl().cluster().gpu(group.rank(0));
  const double received = shipment.phase == traces::kDispatch ? std::ranges::max(bytes) * group.size() : sum_of(bytes);
  const double passes = profile.get("deepep.low_latency_passes", traces::kPhaseNames[shipment.phase]);
  return sim::microseconds(group.team().is_networked() ? profile.get("deepep.low_latency_post_us") : 0) +
         sim::Bytes(received * passes) / gpu.memory_rate;
}

// One owner's tokens for one node. They cross the network to `relay`, cross the node to each holder, and are copied out
// by its SMs; for combine, they do all that backwards.
void add_relayed(ChunkedExchange& exchange, const ExpertGroup& group, const Shipment& shipment, int owner, int relay,
                 double chunks) {
  const Profile& profile = group.machine().profile();
  const double token_bytes = shipment.tokens * shipment.token.count();
  const auto add = [&](Write write, int near, int far, double bytes) {
    const Path path = near == far ? Path() : directed(write, group, shipment.phase, group.rank(near), group.rank(far));
    return exchange.add({.loads = path.loads, .bytes = bytes, .chunks = chunks, .latency = path.latency});
  };
  const auto join = [&](int nearer, int farther) {
    shipment.phase == traces::kDispatch ? exchange.feed(nearer, farther) : exchange.feed(farther, nearer);
  };
  const int node = group.nodes()[relay];
  const int between =
      add(rdma_write, owner, relay, token_bytes * shipment.to_node[node] / profile.get("deepep.network_share"));
  for (int holder = 0; holder < group.size(); ++holder) {
    if (group.nodes()[holder] != node) continue;
    const double bytes = token_bytes * shipment.to_rank[holder];
    const int within = add(peer_write, relay, holder, bytes / profile.get("deepep.peer_share"));
    join(between, within);
    join(within, exchange.add({.bytes = bytes, .chunks = chunks, .worker = holder}));
  }
}

}  // namespace

Haul deepep_haul(const ExpertGroup& group, const Shipment& shipment, int sms) {
  const Profile& profile = group.machine().profile();
  const std::string_view phase = traces::kPhaseNames[shipment.phase];
  const bool networked = group.team().is_networked();
  const auto& relays =
      group.remember<Relays>("relays " + std::string(phase), [&] { return find_relays(group, shipment.phase); });
  const Tally within = {relays.within.loads(shipment.bytes(shipment.to_rank), profile.get("deepep.peer_share"))};
  Haul haul = {.held_by = "SMs",
               .tally = {relays.between.loads(shipment.bytes(shipment.to_node), profile.get("deepep.network_share"))}};
  const double network_seconds = link_seconds(group.machine(), haul.tally.loads);
  const double peer_seconds = link_seconds(group.machine(), within.loads);
  haul.tally.add(within);
  const sim::Duration flight = relays.between.latency() + relays.within.latency();
  haul.handshake = flight * 2 + sim::microseconds(profile.get("experts.counts_us"));
  if (shipment.fused) {
    // Warps of the experts' own kernel move each token to its place, with no queue between.
    haul.delay = flight + sim::microseconds(profile.get("deepep.fused_wave_us"));
    haul.tally.messages[shipment.token] = shipment.tokens * sum_of(shipment.to_rank) * (group.size() - 1);
    return haul;
  }

  // SMs copy a token into each queue that it passes, and out of the last.
  const double passes = (networked ? sum_of(shipment.to_node) : 0) + sum_of(shipment.to_rank) +
                        std::ranges::max(shipment.to_rank) * group.size();
  const double sm_seconds =
      shipment.tokens * passes *
      (1e-6 * profile.get("deepep.sm_token_us") + shipment.token.count() / (1e9 * profile.get("deepep.sm_gb_s")));

  const double most_sms = std::max(2, group.nccl().cluster().gpu(group.rank(0)).sms / 2);
  const double enough = 2 * std::ceil(sm_seconds / std::max({network_seconds, peer_seconds, 1e-12}) / 2);
  haul.sms = sms > 0 ? sms : static_cast<int>(std::min(std::max<double>(traces::kUsualDeepEpSms, enough), most_sms));
  haul.least_seconds = sm_seconds / haul.sms;

  const double chunk = chunk_share(profile, shipment, haul.sms);
  const double slowest = std::max({network_seconds, peer_seconds, haul.least_seconds});
  haul.delay = flight + sim::seconds(chunk * (network_seconds + peer_seconds + haul.least_seconds - slowest));
  haul.setup = sim::microseconds(profile.get("deepep.base_us", phase));

  const double chunks = haul.sms / 2.0 / chunk;
  for (const double size : shipment.bytes(shipment.to_rank))
    haul.tally.messages[sim::Bytes(size / chunks)] += chunks * (group.size() - 1);
  return haul;
}

Haul low_latency_haul(const ExpertGroup& group, const Shipment& shipment) {
  const Profile& profile = group.machine().profile();
  const std::string_view phase = traces::kPhaseNames[shipment.phase];
  const auto is_local = [&](int from, int to) { return group.nodes()[from] == group.nodes()[to]; };
  const Lanes& local = group.direct_lanes("peer ", shipment.phase, [&](int from, int to) {
    return is_local(from, to) ? peer_write(group, group.rank(from), group.rank(to)) : Path();
  });
  const Lanes& remote = group.direct_lanes("rdma ", shipment.phase, [&](int from, int to) {
    return is_local(from, to) ? Path() : rdma_write(group, group.rank(from), group.rank(to));
  });
  const std::vector<double> bytes = shipment.bytes(shipment.to_rank);
  Haul haul = {.setup = sim::microseconds(profile.get("deepep.low_latency_base_us", phase)),
               .tally = {local.loads(bytes, profile.get("deepep.low_latency_peer_share"))}};
  haul.tally.add({remote.loads(bytes, profile.get("deepep.low_latency_network_share")),
                  {{shipment.token, shipment.tokens * sum_of(shipment.to_rank) * (group.size() - 1)}}});

  haul.delay = std::max(local.latency(), remote.latency()) + low_latency_unpacking(group, shipment);
  return haul;
}

ChunkedExchange deepep_chunks(const ExpertGroup& group, const Shipment& shipment, const Haul& haul) {
  const Profile& profile = group.machine().profile();
  const double chunks = shipment.fused ? shipment.tokens : 1 / chunk_share(profile, shipment, haul.sms);
  ChunkedExchange exchange = {.before = haul.setup,
                              .after = sim::microseconds(shipment.fused ? profile.get("deepep.fused_wave_us") : 0)};
  const std::vector<int>& nodes = group.nodes();
  for (int owner = 0; owner < group.size(); ++owner) {
    const auto index_in_node = owner - (std::ranges::find(nodes, nodes[owner]) - nodes.begin());
    int first_member = 0;
    for (const Domain& target : group.team().domains) {
      const auto members = static_cast<int>(target.ranks.size());
      add_relayed(exchange, group, shipment, owner, static_cast<int>(first_member + index_in_node % members), chunks);
      first_member += members;
    }
  }
  return exchange;
}

ChunkedExchange low_latency_chunks(const ExpertGroup& group, const Shipment& shipment, const Haul& haul) {
  const Profile& profile = group.machine().profile();
  const std::vector<double> bytes = shipment.bytes(shipment.to_rank);
  ChunkedExchange exchange = {.before = haul.setup, .after = low_latency_unpacking(group, shipment)};
  for_each_pair(group, shipment.phase, [&](const RankPair& pair) {
    const bool is_local = group.nodes()[pair.from] == group.nodes()[pair.to];
    const Path path = (is_local ? peer_write : rdma_write)(group, group.rank(pair.from), group.rank(pair.to));
    const double share = profile.get(is_local ? "deepep.low_latency_peer_share" : "deepep.low_latency_network_share");
    exchange.add({.loads = path.loads,
                  .bytes = bytes[pair.holder] / share,
                  .chunks = bytes[pair.holder] / shipment.token.count(),
                  .latency = path.latency});
  });
  return exchange;
}

}  // namespace hopcast::cost_models
