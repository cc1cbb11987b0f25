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
  return connect_mapped(group.platform(), from, to).value().path;
}

// A GPU stripes its messages over all its NICs.
Path rdma_write(const ExpertGroup& group, Rank from, Rank to) {
  const topology::Cluster& cluster = group.platform().cluster();
  const topology::Place a = cluster.place(from);
  const topology::Place b = cluster.place(to);
  const std::vector<int> sending = cluster.type(a).own_nics(a.gpu);
  const std::vector<int> receiving = cluster.type(b).own_nics(b.gpu);
  const std::size_t strands = std::max(sending.size(), receiving.size());
  Path path;
  for (std::size_t index = 0; index < strands; ++index) {
    Path strand;
    add_network(strand, group.machine(), {a, sending[index % sending.size()]}, {b, receiving[index % receiving.size()]},
                sim::kibibytes(128), sim::blend(from, to) + index);
    path.add_strand(strand, 1.0 / strands);
  }
  return path;
}

struct Relays {
  DestinationPaths between;  // by node: to the GPU there with the sender's own index
  DestinationPaths within;   // by member: on from those GPUs
};

using Write = Path (*)(const ExpertGroup& group, Rank from, Rank to);

// Dispatch goes towards the rank that holds the experts, and combine comes back.
Path directed(Write write, const ExpertGroup& group, traces::Phase phase, Rank owner, Rank holder) {
  return phase == traces::kDispatch ? write(group, owner, holder) : write(group, holder, owner);
}

Relays find_relays(const ExpertGroup& group, traces::Phase phase) {
  Relays relays;
  for (const Domain& target : group.comm().domains) {
    std::vector<double> served(target.ranks.size());
    relays.between.begin_destination();
    for (const Domain& source : group.comm().domains) {
      for (std::size_t index = 0; index < source.ranks.size(); ++index) {
        ++served[index % served.size()];
        if (&source != &target)
          relays.between.add(
              directed(rdma_write, group, phase, source.ranks[index], target.ranks[index % served.size()]));
      }
    }
    for (const Rank holder : target.ranks) {
      relays.within.begin_destination();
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
  return time_flow(machine, {.tally = {loads}}).flowing.seconds();
}

// A pair of SMs is a channel. The stages form a pipeline, which hands on a chunk of each channel's tokens at a time.
double chunk_share(const Profile& profile, const ExchangeRequest& request, int sms) {
  const double tokens = profile.get("deepep.chunk_tokens", traces::kPhaseNames[request.phase]) * sms / 2;
  return std::min(1.0, tokens / request.tokens);
}

// The launch and the wait for the peers' flags. Where a GPU cannot post to its NIC, as on EFA, a thread of the host
// posts each token for it.
sim::Duration low_latency_setup(const ExpertGroup& group, const ExchangeRequest& request) {
  const Profile& profile = group.machine().profile();
  const std::string_view generation = name_of(group.platform().cluster().gpu(group.rank(0)).generation);
  double us = profile.get("deepep.low_latency_base_us", traces::kPhaseNames[request.phase]) +
              profile.get("deepep.low_latency_flag_us", generation);
  if (stack_of(group.machine().network()) == stack_of(topology::Network::infiniband)) return sim::microseconds(us);
  for (int holder = 0; holder < group.size(); ++holder) {
    if (group.nodes()[holder] != group.nodes()[0])
      us += request.tokens * request.to_rank[holder] * profile.get("deepep.proxy_token_us");
  }
  return sim::microseconds(us);
}

// Each sender's count follows its tokens. Only then does the receiver pack them by expert, or sum them.
sim::Duration low_latency_unpacking(const ExpertGroup& group, const ExchangeRequest& request) {
  const Profile& profile = group.machine().profile();
  const std::vector<double> bytes = request.bytes(request.to_rank);
  const topology::Gpu& gpu = group.platform().cluster().gpu(group.rank(0));
  const double received = request.phase == traces::kDispatch ? std::ranges::max(bytes) * group.size() : sum_of(bytes);
  const double passes = profile.get("deepep.low_latency_passes", traces::kPhaseNames[request.phase]);
  return sim::microseconds(group.comm().is_networked() ? profile.get("deepep.low_latency_post_us") : 0) +
         sim::Bytes(received * passes) / gpu.memory_rate;
}

// One owner's tokens for one node. They cross the network to `relay`, cross the node to each holder, and are copied out
// by its SMs; for combine, they do all that backwards.
void add_relayed(ChunkedExchange& exchange, const ExpertGroup& group, const ExchangeRequest& request, int owner,
                 int relay, double chunks) {
  const Profile& profile = group.machine().profile();
  const double token_bytes = request.tokens * request.token.count();
  const auto add = [&](Write write, int near, int far, double bytes) {
    const Path path = near == far ? Path() : directed(write, group, request.phase, group.rank(near), group.rank(far));
    return exchange.add({.loads = path.loads, .bytes = bytes, .chunks = chunks, .latency = path.latency});
  };
  const auto join = [&](int nearer, int farther) {
    request.phase == traces::kDispatch ? exchange.feed(nearer, farther) : exchange.feed(farther, nearer);
  };
  const int node = group.nodes()[relay];
  const int between =
      add(rdma_write, owner, relay, token_bytes * request.to_node[node] / profile.get("deepep.network_share"));
  for (int holder = 0; holder < group.size(); ++holder) {
    if (group.nodes()[holder] != node) continue;
    const double bytes = token_bytes * request.to_rank[holder];
    const int within = add(peer_write, relay, holder, bytes / profile.get("deepep.peer_share"));
    join(between, within);
    join(within, exchange.add({.bytes = bytes, .chunks = chunks, .worker = holder}));
  }
}

}  // namespace

AggregateFlow deepep_flow(const ExpertGroup& group, const ExchangeRequest& request, int sms) {
  const Profile& profile = group.machine().profile();
  const std::string_view phase = traces::kPhaseNames[request.phase];
  const bool networked = group.comm().is_networked();
  const auto& relays =
      group.remember<Relays>("relays " + std::string(phase), [&] { return find_relays(group, request.phase); });
  const Tally within = {relays.within.loads(request.bytes(request.to_rank), profile.get("deepep.peer_share"))};
  AggregateFlow flow = {
      .held_by = "SMs",
      .tally = {relays.between.loads(request.bytes(request.to_node), profile.get("deepep.network_share"))}};
  const double network_seconds = link_seconds(group.machine(), flow.tally.loads);
  const double peer_seconds = link_seconds(group.machine(), within.loads);
  flow.tally.add(within);
  const sim::Duration flight = relays.between.latency() + relays.within.latency();
  flow.handshake = flight * 2 + sim::microseconds(profile.get("experts.counts_us"));
  if (request.fused) {
    // Warps of the experts' own kernel move each token to its place, with no queue between.
    flow.delay = flight + sim::microseconds(profile.get("deepep.fused_wave_us"));
    flow.tally.messages[request.token] = request.tokens * sum_of(request.to_rank) * (group.size() - 1);
    return flow;
  }

  // SMs copy a token into each queue that it passes, and out of the last.
  const double passes = (networked ? sum_of(request.to_node) : 0) + sum_of(request.to_rank) +
                        std::ranges::max(request.to_rank) * group.size();
  const double sm_seconds =
      request.tokens * passes *
      (1e-6 * profile.get("deepep.sm_token_us") + request.token.count() / (1e9 * profile.get("deepep.sm_gb_s")));

  const double most_sms = std::max(2, group.platform().cluster().gpu(group.rank(0)).sms / 2);
  const double enough = 2 * std::ceil(sm_seconds / std::max({network_seconds, peer_seconds, 1e-12}) / 2);
  flow.sms = sms > 0 ? sms : static_cast<int>(std::min(std::max<double>(traces::kUsualDeepEpSms, enough), most_sms));
  flow.least_seconds = sm_seconds / flow.sms;

  const double chunk = chunk_share(profile, request, flow.sms);
  const double slowest = std::max({network_seconds, peer_seconds, flow.least_seconds});
  flow.delay = flight + sim::seconds(chunk * (network_seconds + peer_seconds + flow.least_seconds - slowest));
  flow.setup = sim::microseconds(profile.get("deepep.base_us", phase));

  const double chunks = flow.sms / 2.0 / chunk;
  for (const double size : request.bytes(request.to_rank))
    flow.tally.messages[sim::Bytes(size / chunks)] += chunks * (group.size() - 1);
  return flow;
}

AggregateFlow low_latency_flow(const ExpertGroup& group, const ExchangeRequest& request) {
  const Profile& profile = group.machine().profile();
  const auto is_local = [&](int from, int to) { return group.nodes()[from] == group.nodes()[to]; };
  const DestinationPaths& local = group.direct_paths("peer ", request.phase, [&](int from, int to) {
    return is_local(from, to) ? peer_write(group, group.rank(from), group.rank(to)) : Path();
  });
  const DestinationPaths& remote = group.direct_paths("rdma ", request.phase, [&](int from, int to) {
    return is_local(from, to) ? Path() : rdma_write(group, group.rank(from), group.rank(to));
  });
  const std::vector<double> bytes = request.bytes(request.to_rank);
  AggregateFlow flow = {.setup = low_latency_setup(group, request),
                        .tally = {local.loads(bytes, profile.get("deepep.low_latency_peer_share"))}};
  flow.tally.add({remote.loads(bytes, profile.get("deepep.low_latency_network_share")),
                  {{request.token, request.tokens * sum_of(request.to_rank) * (group.size() - 1)}}});

  flow.delay = std::max(local.latency(), remote.latency()) + low_latency_unpacking(group, request);
  return flow;
}

ChunkedExchange deepep_chunks(const ExpertGroup& group, const ExchangeRequest& request, const AggregateFlow& flow) {
  const Profile& profile = group.machine().profile();
  const double chunks = request.fused ? request.tokens : 1 / chunk_share(profile, request, flow.sms);
  ChunkedExchange exchange = {.before = flow.setup,
                              .after = sim::microseconds(request.fused ? profile.get("deepep.fused_wave_us") : 0)};
  const std::vector<int>& nodes = group.nodes();
  for (int owner = 0; owner < group.size(); ++owner) {
    const auto index_in_node = owner - (std::ranges::find(nodes, nodes[owner]) - nodes.begin());
    int first_member = 0;
    for (const Domain& target : group.comm().domains) {
      const auto members = static_cast<int>(target.ranks.size());
      add_relayed(exchange, group, request, owner, static_cast<int>(first_member + index_in_node % members), chunks);
      first_member += members;
    }
  }
  return exchange;
}

ChunkedExchange low_latency_chunks(const ExpertGroup& group, const ExchangeRequest& request,
                                   const AggregateFlow& flow) {
  const Profile& profile = group.machine().profile();
  const std::vector<double> bytes = request.bytes(request.to_rank);
  ChunkedExchange exchange = {.before = flow.setup, .after = low_latency_unpacking(group, request)};
  for_each_pair(group, request.phase, [&](const RankPair& pair) {
    const bool is_local = group.nodes()[pair.from] == group.nodes()[pair.to];
    const Path path = (is_local ? peer_write : rdma_write)(group, group.rank(pair.from), group.rank(pair.to));
    const double share = profile.get(is_local ? "deepep.low_latency_peer_share" : "deepep.low_latency_network_share");
    exchange.add({.loads = path.loads,
                  .bytes = bytes[pair.holder] / share,
                  .chunks = bytes[pair.holder] / request.token.count(),
                  .latency = path.latency});
  });
  return exchange;
}

}  // namespace hopcast::cost_models
