#include "hopcast/cost_models/collectives/fullest_uplink.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "hopcast/sim/watch.hpp"

namespace hopcast::cost_models {
namespace {

class UplinkLoads {
 public:
  explicit UplinkLoads(const Platform& platform)
      : platform_(platform),
        cluster_(platform.cluster()),
        loads_(cluster_.fabric().uplink_count()),
        at_once_(loads_.size()) {}

  // A lane has the same NICs in like domains, so it keeps to its rail.
  bool share_leaves(const Domain& a, const Domain& b) const {
    const auto leaves_of = [&](Rank rank) { return cluster_.place(rank).node / cluster_.spec().fabric.nodes_per_leaf; };
    return leaves_of(std::min(a.ranks.front(), b.ranks.front())) == leaves_of(std::max(a.ranks.back(), b.ranks.back()));
  }

  void add(const Gateway& from, const Gateway& to, std::uint64_t flow, double share) {
    add(connect_remotely(platform_, from.gpu, from, to, flow).path, share);
  }

  void add(const Path& path, double share) {
    fullest_.longest_latency = std::max(fullest_.longest_latency, path.latency);
    for (const Load& load : path.loads) {
      if (!cluster_.is_uplink(load.resource)) continue;
      const std::size_t uplink = load.resource - cluster_.uplink_wire(0);
      if (at_once_[uplink] == 0) in_use_.push_back(uplink);
      loads_[uplink] += load.per_byte * share;
      at_once_[uplink] += load.per_byte * share;
    }
  }

  // The connections since the last call carry a chunk at the same time.
  void end_level() {
    sim::check_in();
    for (const std::size_t uplink : std::exchange(in_use_, {})) {
      const double rate = cluster_.fabric().rate(uplink).bytes_per_second();
      fullest_.alone = std::max(fullest_.alone, std::exchange(at_once_[uplink], 0) / rate);
      if (loads_[uplink] / rate <= fullest_.crowded) continue;
      fullest_.crowded = loads_[uplink] / rate;
      fullest_.load = {cluster_.uplink_wire(uplink), loads_[uplink]};
    }
  }

  std::optional<FullestUplink> result() {
    end_level();
    return fullest_.crowded > 0 ? std::optional(fullest_) : std::nullopt;
  }

 private:
  const Platform& platform_;
  const topology::Cluster& cluster_;
  std::vector<double> loads_;  // by uplink
  std::vector<double> at_once_;
  std::vector<std::size_t> in_use_;
  FullestUplink fullest_;
};

void load_rings(UplinkLoads& loads, const CommunicatorLayout& comm) {
  for (std::size_t from = 0; from < comm.domains.size(); ++from) {
    const Domain& next = comm.domains[(from + 1) % comm.domains.size()];
    if (loads.share_leaves(comm.domains[from], next)) continue;
    for (int lane = 0; lane < comm.lanes; ++lane)
      loads.add(gateway_of(comm, comm.domains[from], lane), gateway_of(comm, next, lane), lane, 1.0 / comm.lanes);
  }
}

void load_rails(UplinkLoads& loads, const Platform& platform, const CommunicatorLayout& comm) {
  for (std::size_t from = 0; from < comm.domains.size(); ++from) {
    const Domain& home = comm.domains[from];
    const Domain& next = comm.domains[(from + 1) % comm.domains.size()];
    if (loads.share_leaves(home, next)) continue;
    for (std::size_t place = 0; place < home.ranks.size(); ++place)
      loads.add(connect_peers(platform, home, home.ranks[place], next.ranks[place], 0).path, 1);
  }
}

// The two trees have as many edges at each level, and a chunk goes up them all before it comes down.
void load_trees(UplinkLoads& loads, const CommunicatorLayout& comm) {
  const int count = static_cast<int>(comm.domains.size());
  const std::array trees = {binary_tree(count, false), binary_tree(count, true)};
  const auto level_of = [&](std::size_t edge) { return std::countr_zero(static_cast<unsigned>(trees[0][edge].first)); };
  for (const bool is_up : {true, false}) {
    for (std::size_t edge = 0; edge < trees[0].size(); ++edge) {
      if (edge == 0 || level_of(edge) != level_of(edge - 1)) loads.end_level();
      for (std::size_t tree = 0; tree < trees.size(); ++tree) {
        const auto [child, parent] = trees.at(tree)[edge];
        const Domain& from = comm.domains[is_up ? child : parent];
        const Domain& to = comm.domains[is_up ? parent : child];
        if (loads.share_leaves(from, to)) continue;
        for (int lane = 0; lane < comm.lanes; ++lane)
          loads.add(gateway_of(comm, from, lane), gateway_of(comm, to, lane), trees.size() * lane + tree,
                    0.5 / comm.lanes);
      }
    }
  }
}

void load_neighbours(UplinkLoads& loads, const Platform& platform, const CommunicatorLayout& comm) {
  for (std::size_t from = 0; from < comm.domains.size(); ++from) {
    const Domain& home = comm.domains[from];
    const Rank peer = comm.domains[(from + 1) % comm.domains.size()].ranks[0];
    loads.add(connect_peers(platform, home, home.ranks.back(), peer, home.ranks.back()).path, 1);
  }
}

// So many flows spread evenly, even if they are hashed. Every leaf then sends as the first does, and so does every pod.
std::optional<FullestUplink> of_all_to_all(const Platform& platform, const CommunicatorLayout& comm) {
  const topology::Cluster& cluster = platform.cluster();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  const topology::NodeType& type = cluster.type({});
  const Path farthest =
      connect_peers(platform, comm.domains[0], comm.first(), comm.domains.back().ranks[0], std::nullopt).path;
  double on_ports = 0;  // for each byte that a GPU sends
  for (const Load& load : farthest.loads) {
    for (int nic = 0; nic < type.nic_count(); ++nic)
      on_ports += load.resource == cluster.port_wire({}, nic, true) ? load.per_byte : 0;
  }
  const double nodes = cluster.node_count();
  const double node_rate = type.nic_count() * type.nic_rate(0).bytes_per_second();
  std::optional<FullestUplink> fullest;
  for (const Load& load : farthest.loads) {
    if (!cluster.is_uplink(load.resource)) continue;
    const topology::LinkKind kind = cluster.wire(load.resource).kind;
    const double beneath = kind == topology::LinkKind::leaf ? fabric.nodes_per_leaf : fabric.nodes_per_pod;
    double rate = beneath * node_rate / fabric.oversubscription;
    if (kind == topology::LinkKind::pod) rate /= fabric.pod_oversubscription;
    if (kind == topology::LinkKind::site) rate = fabric.site_rate.bytes_per_second();
    const double seconds = beneath * type.gpu_count() * on_ports * (nodes - beneath) / nodes / rate;
    if (fullest && seconds <= fullest->crowded) continue;
    fullest = {
        {load.resource, seconds * platform.machine().capacity(load.resource)}, seconds, seconds, farthest.latency};
  }
  return fullest;
}

}  // namespace

std::optional<FullestUplink> fullest_uplink(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                                            Algorithm algorithm) {
  if (platform.cluster().fabric().uplink_count() == 0) return std::nullopt;
  if (op == CollectiveOp::all_to_all) return of_all_to_all(platform, comm);
  UplinkLoads loads(platform);
  if (op == CollectiveOp::send_recv) load_neighbours(loads, platform, comm);
  if (algorithm == Algorithm::ring) load_rings(loads, comm);
  if (algorithm == Algorithm::hierarchical) load_rails(loads, platform, comm);
  if (algorithm == Algorithm::tree || algorithm == Algorithm::nvls_tree) load_trees(loads, comm);
  return loads.result();
}

}  // namespace hopcast::cost_models
