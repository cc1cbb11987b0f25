#include "hopcast/cost_models/collectives/algorithms.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "hopcast/sim/watch.hpp"

namespace hopcast::cost_models {
namespace {

using topology::Place;

Conduit connect_within(const Nccl& nccl, const Domain& domain, Rank from, Rank to) {
  return connect_locally(nccl, from, to, static_cast<int>(domain.ranks.size()));
}

// How a lane leaves its domain from `last`: by the NICs that it came in by, to stay on one rail, directly if they are
// near and else by PXN. Failing both it takes the GPU's own.
Gateway exit_of(const Nccl& nccl, const Gateway& entry, Rank last) {
  const Place place = nccl.cluster().place(last);
  const Place head = nccl.cluster().place(entry.gpu);
  const int nic = entry.nics[0];
  const bool same_node = place.node == head.node;
  if (same_node && reach_to_nic(nccl.cluster(), place, nic) <= reach_to_nic(nccl.cluster(), head, nic))
    return {last, entry.nics};
  if (same_node && nccl.settings().pxn && uses_nvlink(nccl, place, head) && uses_gpudirect(nccl, head, nic))
    return entry;
  return {last, nccl.settings().cross_nic || !same_node ? nics_of(nccl, place) : entry.nics};
}

// A rooted operation is a chain from the first rank: the ring without its last hop.
void add_rings(Wiring& wiring, const Nccl& nccl, const Team& team, CollectiveOp op) {
  wiring.volume = bus_factor(op, team.size);
  wiring.lanes = team.lanes;
  wiring.ring_steps = is_rooted(op) ? 0 : (op == CollectiveOp::all_reduce ? 2 : 1) * (team.size - 1);
  for (int lane = 0; lane < team.lanes; ++lane) {
    std::vector<Conduit> hops;
    std::size_t root = 0;
    for (std::size_t d = 0; d < team.domains.size(); ++d) {
      const Domain& domain = team.domains[d];
      const std::vector<Rank> order = lane_order(nccl, team, domain, lane);
      if (d == 0) root = std::ranges::find(order, team.first()) - order.begin();
      for (std::size_t i = 0; i + 1 < order.size(); ++i)
        hops.push_back(connect_within(nccl, domain, order[i], order[i + 1]));
      const Domain& next = team.domains[(d + 1) % team.domains.size()];
      hops.push_back(!team.is_networked()
                         ? connect_within(nccl, domain, order.back(), order[0])
                         : connect_remotely(nccl, order.back(),
                                            exit_of(nccl, gateway_of(team, domain, lane), order.back()),
                                            gateway_of(team, next, lane), lane));
    }
    const int base = wiring.add_junctions(team.size);
    for (int i = 0; i < team.size - (is_rooted(op) ? 1 : 0); ++i) {
      wiring.connections.push_back(
          {base + i, base + (i + 1) % team.size, std::move(hops[(root + i) % team.size]), 1.0 / team.lanes});
    }
  }
}

// One half of a NIC's path, for a reduction in the switches. A path to itself has both, split at the ports.
Conduit to_switch(const Nccl& nccl, const Gateway& gateway, bool up) {
  Conduit conduit = {Transport::network, {}, up ? gateway.gpu : -1};
  for (const int nic : gateway.nics) {
    const Gateway single = {gateway.gpu, {nic}};
    Path half = connect_remotely(nccl, gateway.gpu, single, single, std::nullopt).path;
    const ResourceId inbound = nccl.cluster().port_wire(nccl.cluster().place(gateway.gpu), nic, false);
    const auto middle = std::ranges::find(half.loads, inbound, &Load::resource);
    half.loads.erase(up ? middle : half.loads.begin(), up ? half.loads.end() : middle);
    conduit.path.add_strand(half, 1.0 / gateway.nics.size());
  }
  return conduit;
}

// The NVSwitch reads every GPU and sums for the head, or copies the head's write to every GPU.
Conduit in_nvswitch(const Nccl& nccl, const Domain& domain, Rank head, bool reduces) {
  const topology::Cluster& cluster = nccl.cluster();
  Conduit conduit = {Transport::nvls};
  conduit.path.loads.reserve(2 * domain.ranks.size() + 2);
  for (const Rank rank : domain.ranks)
    add_nvswitch_hop(conduit.path, nccl.machine(), cluster.place(rank), reduces, kByKernel);
  add_nvswitch_hop(conduit.path, nccl.machine(), cluster.place(head), !reduces, kByKernel);
  conduit.path.latency = nccl.machine().links().nvlink_hop * 2;
  const double share = nccl.constants().nvls_share[static_cast<int>(cluster.gpu(head).generation)];
  for (Load& load : conduit.path.loads) load.per_byte /= share;
  return conduit;
}

// One lane of an algorithm that gathers each domain at a head, joins the heads, and spreads the result again.
class HeadedLane {
 public:
  HeadedLane(Wiring& wiring, const Nccl& nccl, const Team& team, int lane, bool by_nvswitch)
      : wiring_(wiring),
        nccl_(nccl),
        team_(team),
        lane_(lane),
        by_nvswitch_(by_nvswitch),
        gathered_(wiring.add_junctions(2 * team.domains.size())),
        finished_(gathered_ + team.domains.size()) {}

  void gather() { each_domain(true); }
  void spread() { each_domain(false); }
  void stay() { finished_ = gathered_; }

  void join_by_tree(bool second) {
    if (!team_.is_networked()) return stay();
    const std::vector<std::pair<int, int>> edges = binary_tree(team_.domains.size(), second);
    for (const auto& [child, parent] : edges) add(gathered_ + child, gathered_ + parent, between(child, parent));
    root_ = edges.back().second;
    for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
      add(finished(edge->second), finished(edge->first), between(edge->second, edge->first));
    }
  }

  void join_in_network() {
    const int fabric = wiring_.add_junctions(1);
    for (int d = 0; d < domains(); ++d) add(gathered_ + d, fabric, to_switch(nccl_, gateway(d), true));
    for (int d = 0; d < domains(); ++d) add(fabric, finished(d), to_switch(nccl_, gateway(d), false));
  }

 private:
  int domains() const { return static_cast<int>(team_.domains.size()); }
  int finished(int domain) const { return (domain == root_ ? gathered_ : finished_) + domain; }
  const Gateway& gateway(int domain) const { return gateway_of(team_, team_.domains[domain], lane_); }
  Conduit between(int from, int to) const {
    return connect_remotely(nccl_, gateway(from).gpu, gateway(from), gateway(to), gathered_);
  }
  void add(int from, int to, Conduit conduit) {
    wiring_.connections.push_back({from, to, std::move(conduit), 1 / wiring_.lanes});
  }

  void each_domain(bool inwards) {
    for (int d = 0; d < domains(); ++d) {
      const Domain& domain = team_.domains[d];
      const int head = inwards ? gathered_ + d : finished(d);
      if (by_nvswitch_) {
        const int rest = wiring_.add_junctions(1);
        const Rank rank = team_.is_networked() ? gateway(d).gpu : domain.ranks[lane_];
        add(inwards ? rest : head, inwards ? head : rest, in_nvswitch(nccl_, domain, rank, inwards));
        continue;
      }
      const std::vector<Rank> order = lane_order(nccl_, team_, domain, lane_);
      const int last = static_cast<int>(order.size()) - 1;
      const int base = wiring_.add_junctions(last) - 1;
      const auto junction = [&](int position) { return position == 0 ? head : base + position; };
      for (int i = 0; i < last; ++i) {
        const int from = inwards ? last - i : i;
        const int to = inwards ? from - 1 : from + 1;
        add(junction(from), junction(to), connect_within(nccl_, domain, order[from], order[to]));
      }
    }
  }

  Wiring& wiring_;
  const Nccl& nccl_;
  const Team& team_;
  int lane_;
  bool by_nvswitch_;
  int gathered_;  // the first of a junction for each domain
  int finished_;
  int root_ = -1;
};

void add_headed(Wiring& wiring, const Nccl& nccl, const Team& team, CollectiveOp op, Algorithm algorithm) {
  const bool by_nvswitch = algorithm == Algorithm::nvls || algorithm == Algorithm::nvls_tree;
  const bool by_tree = algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree;
  const int lanes = by_nvswitch && !team.is_networked() ? team.size : team.lanes;
  const int trees = by_tree && team.is_networked() ? 2 : 1;
  wiring.lanes = lanes * trees;
  for (int index = 0; index < lanes * trees; ++index) {
    HeadedLane lane(wiring, nccl, team, index / trees, by_nvswitch);
    if (op != CollectiveOp::all_gather) lane.gather();
    if (by_tree || !team.is_networked()) {
      lane.join_by_tree(index % trees == 1);
    } else {
      lane.join_in_network();
    }
    if (op != CollectiveOp::reduce_scatter) lane.spread();
  }
}

// Parallel aggregated trees: in round d each rank sends 2^d parts to the rank that many from the farthest.
void add_pat(Wiring& wiring, const Nccl& nccl, const Team& team) {
  const int size = team.size;
  const int rounds = std::bit_width(static_cast<unsigned>(size - 1));
  wiring.add_junctions((rounds + 1) * size);
  int left = size - 1;
  for (int round = 0; round < rounds; ++round) {
    const int parts = std::min(1 << round, left);
    left -= parts;
    for (int i = 0; i < size; ++i) {
      const int peer = (i + (1 << (rounds - 1 - round))) % size;
      const Gateway& from = team.domains[i].gateways[0];
      wiring.connections.push_back({round * size + i, (round + 1) * size + peer,
                                    connect_remotely(nccl, from.gpu, from, team.domains[peer].gateways[0], 0),
                                    static_cast<double>(parts) / size});
    }
  }
}

// The distances in rank at which each rank sends, with the number of peers that each stands for.
std::vector<std::pair<int, double>> peer_offsets(const Team& team, CollectiveOp op, bool every_pair) {
  constexpr int kAffordable = 1 << 17;  // connections
  if (op == CollectiveOp::send_recv) return {{1, 1}};
  const int size = team.size;
  const int local = static_cast<int>(team.domains[0].ranks.size());
  const int far = size - 2 * local + 1;
  // Whole multiples of a domain, so that every rail is sampled equally.
  const int samples = std::max(1, kAffordable / size / local) * local;
  const bool is_sampled = !every_pair && 2 * samples <= far;
  std::vector<std::pair<int, double>> offsets;
  for (int offset = 1; offset < size; ++offset) {
    if (!is_sampled || offset < local || offset > size - local) offsets.emplace_back(offset, 1);
  }
  for (int i = 0; i < samples && is_sampled; ++i) {
    const int domain = 1 + static_cast<int>((i + 0.5) / samples * (far / local));  // NOLINT(bugprone-integer-division)
    // One more far peer lies on the sender's own rail than on each of the others.
    const int on_rail = far / local + (i % local < far % local ? 1 : 0);
    offsets.emplace_back(domain * local + i % local, static_cast<double>(on_rail) * local / samples);
  }
  return offsets;
}

void add_direct(Wiring& wiring, const Nccl& nccl, const Team& team, CollectiveOp op, bool every_pair) {
  std::vector<Rank> ranks;
  for (const Domain& domain : team.domains) ranks.insert(ranks.end(), domain.ranks.begin(), domain.ranks.end());
  const std::vector<std::pair<int, double>> offsets = peer_offsets(team, op, every_pair);
  const int peers = op == CollectiveOp::send_recv ? 1 : team.size - 1;
  wiring.volume = bus_factor(op, team.size);
  wiring.lanes = peers;
  wiring.add_junctions(2);
  wiring.connections.reserve(ranks.size() * offsets.size());
  std::size_t index = 0;
  for (const Domain& domain : team.domains) {
    for (const Rank from : domain.ranks) {
      for (const auto& [offset, weight] : offsets) {
        Conduit conduit = connect_peers(nccl, domain, from, ranks[(index + offset) % ranks.size()],
                                        weight == 1 ? std::optional<std::uint64_t>(from) : std::nullopt);
        // A sample loads the links for all whom it stands for, but takes the time of one.
        for (Load& load : conduit.path.loads) load.per_byte *= weight;
        wiring.connections.push_back({0, 1, std::move(conduit), 1.0 / peers});
      }
      ++index;
    }
  }
}

}  // namespace

// NCCL's double binary tree (src/graph/trees.cc), as {child, parent} from the leaves up. Node 0 is the root, and a
// node's height is its count of trailing zero bits. The second tree is the first mirrored, or shifted if count is odd.
std::vector<std::pair<int, int>> binary_tree(int count, bool second) {
  const auto renumbered = [&](int node) {
    return !second ? node : count % 2 == 0 ? count - 1 - node : (node + 1) % count;
  };
  std::vector<std::pair<int, int>> edges;
  for (int bit = 1; bit < count; bit *= 2) {
    for (int node = bit; node < count; node += 2 * bit) {
      const int above = (node ^ bit) | (2 * bit);
      edges.emplace_back(renumbered(node), renumbered(above < count ? above : node ^ bit));
    }
  }
  return edges;
}

// With PXN a message first crosses NVLink to the GPU on the receiver's rail, if that GPU is in the communicator.
Conduit connect_peers(const Nccl& nccl, const Domain& home, Rank from, Rank to, std::optional<std::uint64_t> flow) {
  if (std::ranges::binary_search(home.ranks, to)) return connect_within(nccl, home, from, to);
  const Place sender = nccl.cluster().place(from);
  const Place receiver = nccl.cluster().place(to);
  Rank relay = from - sender.gpu + receiver.gpu;
  if (!nccl.settings().pxn || !std::ranges::binary_search(home.ranks, relay) ||
      nccl.cluster().place(relay).node != sender.node || !uses_nvlink(nccl, sender, nccl.cluster().place(relay))) {
    relay = from;
  }
  Gateway exit = {relay, nics_of(nccl, nccl.cluster().place(relay))};
  if (!uses_gpudirect(nccl, nccl.cluster().place(relay), exit.nics[0])) exit = {from, nics_of(nccl, sender)};
  return connect_remotely(nccl, from, exit, {to, nics_of(nccl, receiver)}, flow);
}

std::string_view obstacle(const Nccl& nccl, const Team& team, CollectiveOp op, Algorithm algorithm) {
  constexpr std::size_t kMostNvlsArity = 32;  // NCCL_MAX_NVLS_ARITY
  if (is_pairwise(op) != (algorithm == Algorithm::direct))
    return "all_to_all and send_recv, and only they, are 'direct'";
  if (algorithm == Algorithm::direct || algorithm == Algorithm::ring) return "";
  if (is_rooted(op)) return "broadcast and reduce have only 'ring'";
  const auto all_domains = [&](const auto& holds) { return std::ranges::all_of(team.domains, holds); };
  const std::size_t local = team.domains[0].ranks.size();
  const bool has_sharp =
      nccl.cluster().spec().fabric.in_network_reduction && nccl.machine().network() != topology::Network::tcp;
  const bool has_nvls = all_domains([&](const Domain& domain) {
    const topology::Generation generation = nccl.cluster().gpu(domain.ranks[0]).generation;
    return domain.on_nvswitch && domain.ranks.size() > 2 && compute_capability(generation) >= 90;
  });
  if (algorithm != Algorithm::tree && algorithm != Algorithm::nvls && !team.is_networked())
    return "it needs several nodes";
  switch (algorithm) {
    case Algorithm::pat:
      if (!is_sharded(op)) return "it runs only all_gather and reduce_scatter";
      return team.size == static_cast<int>(team.domains.size()) ? "" : "it needs one GPU a node";
    case Algorithm::hierarchical:
      return local > 1 && all_domains([&](const Domain& domain) { return domain.ranks.size() == local; })
                 ? ""
                 : "it needs the same number of GPUs, two or more, in each node";
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
      if (!has_nvls) return "it needs three or more Hopper or later GPUs on an NVSwitch in each node";
      if (op != CollectiveOp::all_reduce && local > kMostNvlsArity)
        return "on more than 32 GPUs it runs only all_reduce";
      if (!team.is_networked()) return "";
      break;
    default:
      break;
  }
  if (op != CollectiveOp::all_reduce) return "here it runs only all_reduce";
  const bool in_network = algorithm == Algorithm::nvls || algorithm == Algorithm::collnet;
  return in_network && !has_sharp ? "across nodes it needs switches that reduce; set cluster.sharp=true" : "";
}

Wiring wire(const Nccl& nccl, const Team& team, CollectiveOp op, Algorithm algorithm, bool every_pair) {
  sim::check_in();
  if (algorithm == Algorithm::ring) return wire_rings(nccl, {&team, 1}, op);
  Wiring wiring;
  if (algorithm == Algorithm::direct) {
    add_direct(wiring, nccl, team, op, every_pair);
  } else if (algorithm == Algorithm::pat) {
    add_pat(wiring, nccl, team);
  } else {
    add_headed(wiring, nccl, team, op, algorithm);
  }
  summarise(wiring, nccl.machine());
  return wiring;
}

Wiring wire_rings(const Nccl& nccl, std::span<const Team> teams, CollectiveOp op) {
  Wiring wiring;
  for (const Team& team : teams) add_rings(wiring, nccl, team, op);
  summarise(wiring, nccl.machine());
  return wiring;
}

Wiring wire_send(const Nccl& nccl, Rank from, Rank to) {
  const Place a = nccl.cluster().place(from);
  const Place b = nccl.cluster().place(to);
  Wiring wiring = {.junctions = 2};
  wiring.connections.push_back(
      {0, 1,
       a.node == b.node || uses_nvlink(nccl, a, b)
           ? connect_locally(nccl, from, to, 2)
           : connect_remotely(nccl, from, {from, nics_of(nccl, a)}, {to, nics_of(nccl, b)}, from)});
  summarise(wiring, nccl.machine());
  return wiring;
}

}  // namespace hopcast::cost_models
