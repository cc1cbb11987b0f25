#include "hopcast/cost_models/collectives/algorithms.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/cost_models/collectives/pat_rounds.hpp"
#include "hopcast/sim/watch.hpp"

namespace hopcast::cost_models {
namespace {

using topology::Place;

TransportPath connect_within(const Platform& platform, const Domain& domain, Rank from, Rank to) {
  return connect_locally(platform, from, to, static_cast<int>(domain.ranks.size()));
}

// How a ring leaves its domain from `last`: by the NICs that it came in by, to stay on one rail, directly if they are
// near and else by PXN. Failing both it takes the GPU's own.
Gateway exit_of(const Platform& platform, const Gateway& entry, Rank last) {
  const Place place = platform.cluster().place(last);
  const Place head = platform.cluster().place(entry.gpu);
  const int nic = entry.nics[0];
  const bool same_node = place.node == head.node;
  if (same_node && reach_to_nic(platform.cluster(), place, nic) <= reach_to_nic(platform.cluster(), head, nic))
    return {last, entry.nics};
  if (same_node && platform.library().settings().pxn && uses_nvlink(platform, place, head) &&
      uses_gpudirect(platform, head, nic))
    return entry;
  return {last, platform.library().settings().cross_nic || !same_node ? nics_of(platform, place) : entry.nics};
}

Gateway own_exit(const Platform& platform, const Domain& domain, Rank last) {
  const auto own = std::ranges::find(domain.gateways, last, &Gateway::gpu);
  return own != domain.gateways.end() ? *own : Gateway{last, nics_of(platform, platform.cluster().place(last))};
}

// A rooted operation is a chain from the first rank: the ring without its last hop.
void add_rings(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  graph.volume = bus_factor(op, comm.size);
  graph.lanes = comm.lanes;
  graph.ring_steps = is_rooted(op) ? 0 : (op == CollectiveOp::all_reduce ? 2 : 1) * (comm.size - 1);
  for (int ring_index = 0; ring_index < comm.lanes; ++ring_index) {
    std::vector<TransportPath> hops;
    std::size_t root = 0;
    const auto lane_in = [&](const Domain& domain) { return (ring_index + domain.lane_shift) % comm.lanes; };
    for (std::size_t d = 0; d < comm.domains.size(); ++d) {
      const Domain& domain = comm.domains[d];
      const std::vector<Rank> order = ring_order(platform, comm, domain, lane_in(domain));
      if (d == 0) root = std::ranges::find(order, comm.first()) - order.begin();
      for (std::size_t i = 0; i + 1 < order.size(); ++i)
        hops.push_back(connect_within(platform, domain, order[i], order[i + 1]));
      if (!comm.is_networked()) {
        hops.push_back(connect_within(platform, domain, order.back(), order[0]));
        continue;
      }
      const Domain& next = comm.domains[(d + 1) % comm.domains.size()];
      const Gateway exit = domain.has_open_rings
                               ? own_exit(platform, domain, order.back())
                               : exit_of(platform, gateway_of(comm, domain, ring_index), order.back());
      hops.push_back(connect_remotely(platform, order.back(), exit, gateway_of(comm, next, lane_in(next)), ring_index));
    }
    const int base = graph.add_junctions(comm.size);
    for (int i = 0; i < comm.size - (is_rooted(op) ? 1 : 0); ++i) {
      graph.connections.push_back(
          {base + i, base + (i + 1) % comm.size, std::move(hops[(root + i) % comm.size]), 1.0 / comm.lanes});
    }
  }
}

// One half of a NIC's path, for a reduction in the switches. A path to itself has both, split at the ports.
TransportPath to_switch(const Platform& platform, const Gateway& gateway, bool up) {
  TransportPath transport_path = {Transport::network, {}, up ? gateway.gpu : -1};
  for (const int nic : gateway.nics) {
    const Gateway single = {gateway.gpu, {nic}};
    Path half = connect_remotely(platform, gateway.gpu, single, single, std::nullopt).path;
    const ResourceId inbound = platform.cluster().port_wire(platform.cluster().place(gateway.gpu), nic, false);
    const auto middle = std::ranges::find(half.loads, inbound, &Load::resource);
    half.loads.erase(up ? middle : half.loads.begin(), up ? half.loads.end() : middle);
    transport_path.path.add_strand(half, 1.0 / gateway.nics.size());
  }
  return transport_path;
}

// The NVSwitch reads every GPU and sums for the head, or copies the head's write to every GPU.
TransportPath in_nvswitch(const Platform& platform, const Domain& domain, Rank head, bool reduces) {
  const topology::Cluster& cluster = platform.cluster();
  TransportPath transport_path = {Transport::nvls};
  transport_path.path.loads.reserve(2 * domain.ranks.size() + 2);
  for (const Rank rank : domain.ranks)
    add_nvswitch_hop(transport_path.path, platform.machine(), cluster.place(rank), reduces, kByKernel);
  add_nvswitch_hop(transport_path.path, platform.machine(), cluster.place(head), !reduces, kByKernel);
  transport_path.path.latency = platform.machine().links().nvlink_hop * 2;
  const double share = platform.library().constants().nvls_share[static_cast<int>(cluster.gpu(head).generation)];
  for (Load& load : transport_path.path.loads) load.per_byte /= share;
  return transport_path;
}

// One ring of an algorithm that gathers each domain at a head, joins the heads, and spreads the result again.
class HeadedRing {
 public:
  HeadedRing(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, int ring_index,
             bool by_nvswitch)
      : graph_(graph),
        platform_(platform),
        comm_(comm),
        ring_index_(ring_index),
        by_nvswitch_(by_nvswitch),
        gathered_(graph.add_junctions(2 * comm.domains.size())),
        finished_(gathered_ + comm.domains.size()) {}

  void gather() { each_domain(true); }
  void spread() { each_domain(false); }
  void stay() { finished_ = gathered_; }

  void join_by_tree(bool second) {
    if (!comm_.is_networked()) return stay();
    const std::vector<std::pair<int, int>> edges = binary_tree(comm_.domains.size(), second);
    for (const auto& [child, parent] : edges) add(gathered_ + child, gathered_ + parent, between(child, parent));
    root_ = edges.back().second;
    for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
      add(finished(edge->second), finished(edge->first), between(edge->second, edge->first));
    }
  }

  void join_in_network() {
    const int fabric = graph_.add_junctions(1);
    for (int d = 0; d < domains(); ++d) add(gathered_ + d, fabric, to_switch(platform_, gateway(d), true));
    for (int d = 0; d < domains(); ++d) add(fabric, finished(d), to_switch(platform_, gateway(d), false));
  }

 private:
  int domains() const { return static_cast<int>(comm_.domains.size()); }
  int finished(int domain) const { return (domain == root_ ? gathered_ : finished_) + domain; }
  const Gateway& gateway(int domain) const { return gateway_of(comm_, comm_.domains[domain], ring_index_); }
  TransportPath between(int from, int to) const {
    return connect_remotely(platform_, gateway(from).gpu, gateway(from), gateway(to), gathered_);
  }
  void add(int from, int to, TransportPath transport_path) {
    graph_.connections.push_back({from, to, std::move(transport_path), 1 / graph_.lanes});
  }

  void each_domain(bool inwards) {
    for (int d = 0; d < domains(); ++d) {
      const Domain& domain = comm_.domains[d];
      const int head = inwards ? gathered_ + d : finished(d);
      if (by_nvswitch_) {
        const int rest = graph_.add_junctions(1);
        const Rank rank = comm_.is_networked() ? gateway(d).gpu : domain.ranks[ring_index_];
        add(inwards ? rest : head, inwards ? head : rest, in_nvswitch(platform_, domain, rank, inwards));
        continue;
      }
      const std::vector<Rank> order = ring_order(platform_, comm_, domain, ring_index_);
      const int last = static_cast<int>(order.size()) - 1;
      const int base = graph_.add_junctions(last) - 1;
      const auto junction = [&](int position) { return position == 0 ? head : base + position; };
      for (int i = 0; i < last; ++i) {
        const int from = inwards ? last - i : i;
        const int to = inwards ? from - 1 : from + 1;
        add(junction(from), junction(to), connect_within(platform_, domain, order[from], order[to]));
      }
    }
  }

  AlgorithmGraph& graph_;
  const Platform& platform_;
  const CommunicatorLayout& comm_;
  int ring_index_;
  bool by_nvswitch_;
  int gathered_;  // the first of a junction for each domain
  int finished_;
  int root_ = -1;
};

void add_headed(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                Algorithm algorithm) {
  const bool by_nvswitch = traits_of(algorithm).uses_nvswitch;
  const bool by_tree = algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree;
  const int lanes = by_nvswitch && !comm.is_networked() ? comm.size : comm.lanes;
  const int trees = by_tree && comm.is_networked() ? 2 : 1;
  graph.lanes = lanes * trees;
  for (int index = 0; index < lanes * trees; ++index) {
    HeadedRing ring(graph, platform, comm, index / trees, by_nvswitch);
    if (op != CollectiveOp::all_gather) ring.gather();
    if (by_tree || !comm.is_networked()) {
      ring.join_by_tree(index % trees == 1);
    } else {
      ring.join_in_network();
    }
    if (op != CollectiveOp::reduce_scatter) ring.spread();
  }
}

void add_pat(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm) {
  const int size = comm.size;
  graph.add_junctions(size);
  for (const PatRound& round : pat_rounds(size)) {
    const int after = graph.add_junctions(size);
    for (int i = 0; i < size; ++i) {
      const int peer = (i + round.distance) % size;
      const Gateway& from = comm.domains[i].gateways[0];
      graph.connections.push_back({after - size + i, after + peer,
                                   connect_remotely(platform, from.gpu, from, comm.domains[peer].gateways[0], 0),
                                   round.share});
    }
  }
}

std::vector<Rank> all_ranks(const CommunicatorLayout& comm) {
  std::vector<Rank> ranks;
  for (const Domain& domain : comm.domains) ranks.insert(ranks.end(), domain.ranks.begin(), domain.ranks.end());
  return ranks;
}

// The distances in rank at which each rank sends, with the number of peers that each stands for.
std::vector<std::pair<int, double>> peer_offsets(const CommunicatorLayout& comm, CollectiveOp op, bool every_pair) {
  constexpr int kAffordable = 1 << 17;  // connections
  if (op == CollectiveOp::send_recv) return {{1, 1}};
  const int size = comm.size;
  const int local = static_cast<int>(comm.domains[0].ranks.size());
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

void add_direct(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                bool every_pair) {
  const std::vector<Rank> ranks = all_ranks(comm);
  const std::vector<std::pair<int, double>> offsets = peer_offsets(comm, op, every_pair);
  const int peers = op == CollectiveOp::send_recv ? 1 : comm.size - 1;
  graph.volume = bus_factor(op, comm.size);
  graph.lanes = peers;
  graph.add_junctions(2);
  graph.connections.reserve(ranks.size() * offsets.size());
  std::size_t index = 0;
  for (const Domain& domain : comm.domains) {
    for (const Rank from : domain.ranks) {
      for (const auto& [offset, weight] : offsets) {
        TransportPath transport_path = connect_peers(platform, domain, from, ranks[(index + offset) % ranks.size()],
                                                     weight == 1 ? std::optional<std::uint64_t>(from) : std::nullopt);
        // A sample loads the links for all whom it stands for, but takes the time of one.
        for (Load& load : transport_path.path.loads) load.per_byte *= weight;
        graph.connections.push_back({0, 1, std::move(transport_path), 1.0 / peers});
      }
      ++index;
    }
  }
}

// In each shot every GPU exchanges a part with every other. For a one-shot all-reduce that part is the whole buffer.
void add_shots(AlgorithmGraph& graph, const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
               int shots) {
  const std::vector<Rank> ranks = all_ranks(comm);
  const int peers = comm.size - 1;
  const double part = op == CollectiveOp::all_reduce && shots == 1 ? 1 : 1.0 / comm.size;
  graph.volume = shots * peers * part;
  graph.lanes = peers;
  graph.add_junctions(shots + 1);
  for (int shot = 0; shot < shots; ++shot) {
    for (const Rank from : ranks) {
      for (const Rank to : ranks) {
        if (from != to)
          graph.connections.push_back(
              {shot, shot + 1, connect_mapped(platform, from, to).value(), part / graph.volume});
      }
    }
  }
}

bool can_map_peers(const Platform& platform, const CommunicatorLayout& comm) {
  const topology::Cluster& cluster = platform.cluster();
  std::vector<Place> places;
  for (const Domain& domain : comm.domains) {
    for (const Rank rank : domain.ranks) {
      const Place place = cluster.place(rank);
      const auto is_reached = [&](const Place& other) {
        return has_nvlink(cluster, other, place) ||
               (other.node == place.node && cluster.type(place).has_pcie_p2p(other.gpu, place.gpu));
      };
      if (!std::ranges::all_of(places, is_reached)) return false;
      places.push_back(place);
    }
  }
  return true;
}

std::string_view obstacle_to_mapped(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                    Algorithm algorithm, bool has_nvls) {
  constexpr int kMostPeers = 576;
  if (comm.size > kMostPeers) return "it runs on at most 576 GPUs";
  if (!can_map_peers(platform, comm)) return "it needs P2P between every two GPUs";
  if (algorithm == Algorithm::two_shot && op != CollectiveOp::all_reduce) return "it runs only all_reduce";
  if (algorithm == Algorithm::multimem && (!has_nvls || comm.is_networked()))
    return "it needs Hopper or later GPUs on an NVSwitch";
  return "";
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
TransportPath connect_peers(const Platform& platform, const Domain& home, Rank from, Rank to,
                            std::optional<std::uint64_t> flow) {
  if (std::ranges::binary_search(home.ranks, to)) return connect_within(platform, home, from, to);
  const Place sender = platform.cluster().place(from);
  const Place receiver = platform.cluster().place(to);
  Rank relay = from - sender.gpu + receiver.gpu;
  if (!platform.library().settings().pxn || !std::ranges::binary_search(home.ranks, relay) ||
      platform.cluster().place(relay).node != sender.node ||
      !uses_nvlink(platform, sender, platform.cluster().place(relay))) {
    relay = from;
  }
  Gateway exit = {relay, nics_of(platform, platform.cluster().place(relay))};
  if (!uses_gpudirect(platform, platform.cluster().place(relay), exit.nics[0]))
    exit = {from, nics_of(platform, sender)};
  return connect_remotely(platform, from, exit, {to, nics_of(platform, receiver)}, flow);
}

std::string_view obstacle(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                          Algorithm algorithm) {
  constexpr std::size_t kMostNvlsArity = 32;  // NCCL_MAX_NVLS_ARITY
  if (is_pairwise(op) != (algorithm == Algorithm::direct))
    return "all_to_all and send_recv, and only they, are 'direct'";
  if (algorithm == Algorithm::direct || algorithm == Algorithm::ring) return "";
  if (is_rooted(op)) return "broadcast and reduce have only 'ring'";
  const topology::Cluster& cluster = platform.cluster();
  const bool are_whole_nodes_alike = cluster.spec().groups.size() == 1 && comm.size == cluster.gpu_count() &&
                                     std::ssize(comm.domains) == cluster.node_count();
  const auto all_domains = [&](const auto& holds) {
    return are_whole_nodes_alike ? holds(comm.domains[0]) : std::ranges::all_of(comm.domains, holds);
  };
  const std::size_t local = comm.domains[0].ranks.size();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  const bool spans_sites =
      fabric.has_sites() && cluster.place(comm.first()).node / fabric.nodes_per_pod !=
                                cluster.place(comm.domains.back().ranks.back()).node / fabric.nodes_per_pod;
  const bool has_sharp = fabric.in_network_reduction && platform.machine().network() != topology::Network::tcp;
  const bool has_nvls = all_domains([&](const Domain& domain) {
    const topology::Generation generation = cluster.gpu(domain.ranks[0]).generation;
    return domain.on_nvswitch && compute_capability(generation) >= 90 && !is_amd(generation);
  });
  if (traits_of(algorithm).maps_peers) return obstacle_to_mapped(platform, comm, op, algorithm, has_nvls);
  if (algorithm != Algorithm::tree && algorithm != Algorithm::nvls && !comm.is_networked())
    return "it needs several nodes";
  switch (algorithm) {
    case Algorithm::pat:
      if (!is_sharded(op)) return "it runs only all_gather and reduce_scatter";
      return comm.size == static_cast<int>(comm.domains.size()) ? "" : "it needs one GPU a node";
    case Algorithm::hierarchical:
      return local > 1 && all_domains([&](const Domain& domain) { return domain.ranks.size() == local; })
                 ? ""
                 : "it needs the same number of GPUs, two or more, in each node";
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
      if (!has_nvls) return "it needs two or more Hopper or later GPUs on an NVSwitch in each node";
      if (op != CollectiveOp::all_reduce && local > kMostNvlsArity)
        return "on more than 32 GPUs it runs only all_reduce";
      if (!comm.is_networked()) return "";
      break;
    case Algorithm::ring:
    case Algorithm::direct:
    case Algorithm::tree:
    case Algorithm::collnet:
    case Algorithm::one_shot:
    case Algorithm::two_shot:
    case Algorithm::multimem:
      break;
  }
  if (op != CollectiveOp::all_reduce) return "here it runs only all_reduce";
  const bool in_network = algorithm == Algorithm::nvls || algorithm == Algorithm::collnet;
  if (in_network && spans_sites) return "switches do not reduce across sites";
  return in_network && !has_sharp ? "across nodes it needs switches that reduce; set cluster.sharp=true" : "";
}

AlgorithmGraph wire(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Algorithm algorithm,
                    bool every_pair) {
  sim::check_in();
  AlgorithmGraph graph;
  switch (algorithm) {
    case Algorithm::ring:
      add_rings(graph, platform, comm, op);
      break;
    case Algorithm::direct:
      add_direct(graph, platform, comm, op, every_pair);
      break;
    case Algorithm::pat:
      add_pat(graph, platform, comm);
      break;
    case Algorithm::one_shot:
    case Algorithm::two_shot:
      add_shots(graph, platform, comm, op, algorithm == Algorithm::one_shot ? 1 : 2);
      break;
    case Algorithm::tree:
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
    case Algorithm::multimem:
    case Algorithm::collnet:
    case Algorithm::hierarchical:
      add_headed(graph, platform, comm, op, algorithm);
      break;
  }
  summarise(graph, platform.machine());
  return graph;
}

AlgorithmGraph wire_rings(const Platform& platform, std::span<const CommunicatorLayout> comms, CollectiveOp op) {
  AlgorithmGraph graph;
  for (const CommunicatorLayout& comm : comms) add_rings(graph, platform, comm, op);
  summarise(graph, platform.machine());
  return graph;
}

AlgorithmGraph wire_send(const Platform& platform, Rank from, Rank to) {
  const Place a = platform.cluster().place(from);
  const Place b = platform.cluster().place(to);
  AlgorithmGraph graph = {.junctions = 2};
  graph.connections.push_back(
      {0, 1,
       (a.node == b.node ? !meet_over_network(platform, a, b) : uses_nvlink(platform, a, b))
           ? connect_locally(platform, from, to, 2)
           : connect_remotely(platform, from, {from, nics_of(platform, a)}, {to, nics_of(platform, b)}, from)});
  summarise(graph, platform.machine());
  return graph;
}

}  // namespace hopcast::cost_models
