#include "hopcast/cost_models/collectives/communicator_layout.hpp"

#include <algorithm>
#include <map>

namespace hopcast::cost_models {
namespace {

using topology::Place;
using topology::Reach;

constexpr int kMostDistinctRings = 32;

void find_rings(const Platform& platform, Domain& domain) {
  const topology::Cluster& cluster = platform.cluster();
  const std::vector<Rank>& ranks = domain.ranks;
  domain.rings = {ranks};
  if (ranks.size() == 1) return;
  const Place first = cluster.place(ranks[0]);
  domain.on_nvswitch =
      uses_nvlink(platform, first, cluster.place(ranks[1])) && std::ranges::all_of(ranks, [&](Rank rank) {
        const Place place = cluster.place(rank);
        return cluster.type(place).nvswitch_hop(place.gpu).has_value();
      });
  domain.rings_on_nvlink = domain.on_nvswitch;
  if (domain.on_nvswitch) return;

  const topology::NodeType& type = cluster.type(first);
  LinkCounts links(ranks.size(), std::vector<int>(ranks.size()));
  for (std::size_t a = 0; a < ranks.size(); ++a) {
    for (std::size_t b = 0; b < ranks.size(); ++b) {
      const Place from = cluster.place(ranks[a]);
      const Place to = cluster.place(ranks[b]);
      if (uses_nvlink(platform, from, to)) links[a][b] = type.link(type.nvlink_route(from.gpu, to.gpu).hops[0]).nvlinks;
    }
  }
  const Rings& packed = platform.rings(links);
  if (packed.empty()) {
    // Otherwise a ring walks the PCIe tree, always to the nearest GPU left, so that it crosses each uplink once.
    std::vector<Rank>& ring = domain.rings[0];
    for (auto next = ring.begin() + 1; next != ring.end(); ++next) {
      const Place from = cluster.place(next[-1]);
      const auto nearest = std::ranges::min_element(next, ring.end(), {}, [&](Rank rank) {
        const Place to = cluster.place(rank);
        const topology::Route& route = type.host_route(type.gpu_device(from.gpu), type.gpu_device(to.gpu));
        return uses_nvlink(platform, from, to) ? std::pair(Reach::nvlink, std::size_t())
                                               : std::pair(route.reach, route.hops.size());
      });
      std::rotate(next, nearest, nearest + 1);
    }
    return;
  }
  domain.rings_on_nvlink = true;
  domain.rings = packed;
  for (std::vector<Rank>& ring : domain.rings) {
    for (Rank& rank : ring) rank = ranks[rank];
  }
}

// The GPUs that are nearest to a NIC serve as gateways. Those with the same NICs deal them out between them.
void find_gateways(const Platform& platform, Domain& domain) {
  std::map<std::pair<int, std::vector<int>>, std::vector<Rank>> users;  // by node and NICs
  Reach best = Reach::socket_link;
  for (const Rank rank : domain.ranks) {
    const Place place = platform.cluster().place(rank);
    std::vector<int> nics = nics_of(platform, place);
    const Reach reach = reach_to_nic(platform.cluster(), place, nics[0]);
    if (reach < best) users.clear();
    best = std::min(best, reach);
    if (reach == best) users[{place.node, std::move(nics)}].push_back(rank);
  }
  for (const auto& [key, ranks] : users) {
    const std::vector<int>& nics = key.second;
    const std::size_t count = std::min(nics.size(), ranks.size());
    for (std::size_t i = 0; i < count; ++i) {
      Gateway& gateway = domain.gateways.emplace_back(Gateway{ranks[i * ranks.size() / count]});
      for (std::size_t nic = i; nic < nics.size(); nic += count) gateway.nics.push_back(nics[nic]);
    }
  }
}

// Each ring takes the next ring that lets it leave by a GPU which no other ring leaves by.
void deal_rings(const CommunicatorLayout& comm, Domain& domain) {
  const auto count = static_cast<int>(domain.rings.size());
  std::vector<Rank> exits;
  for (int ring_index = 0; ring_index < comm.lanes; ++ring_index) {
    domain.ring_of_lane.push_back(ring_index % count);
    for (int step = 0; step < count && count > 1 && comm.is_networked(); ++step) {
      const std::vector<Rank>& ring = domain.rings[(ring_index + step) % count];
      const auto head = std::ranges::find(ring, gateway_of(comm, domain, ring_index).gpu);
      const Rank last = head == ring.begin() ? ring.back() : head[-1];
      if (std::ranges::count(exits, last) > 0) continue;
      exits.push_back(last);
      domain.ring_of_lane.back() = (ring_index + step) % count;
      break;
    }
  }
}

}  // namespace

CommunicatorLayout lay_out_communicator(const Platform& platform, std::span<const Rank> ranks) {
  const topology::Cluster& cluster = platform.cluster();
  std::vector<Rank> sorted(ranks.begin(), ranks.end());
  std::ranges::sort(sorted);
  CommunicatorLayout comm = {.size = static_cast<int>(ranks.size())};
  Place last;
  for (const Rank rank : sorted) {
    const Place place = cluster.place(rank);
    if (comm.domains.empty() || (place.node != last.node && !uses_nvlink(platform, last, place)))
      comm.domains.emplace_back();
    comm.domains.back().ranks.push_back(rank);
    last = place;
  }

  comm.lanes = kMostDistinctRings;
  for (Domain& domain : comm.domains) {
    find_rings(platform, domain);
    if (comm.is_networked()) find_gateways(platform, domain);
    comm.lanes = std::min<int>(comm.lanes, comm.is_networked() ? domain.gateways.size() : domain.rings.size());
    // A second ring over PCIe would only share the links of the first.
    if (!domain.rings_on_nvlink) comm.lanes = 1;
  }
  for (Domain& domain : comm.domains) deal_rings(comm, domain);
  return comm;
}

const Gateway& gateway_of(const CommunicatorLayout& comm, const Domain& domain, int ring_index) {
  return domain.gateways[ring_index * domain.gateways.size() / comm.lanes];
}

std::vector<Rank> ring_order(const Platform& platform, const CommunicatorLayout& comm, const Domain& domain,
                             int ring_index) {
  std::vector<Rank> order = domain.rings[domain.ring_of_lane[ring_index]];
  if (!comm.is_networked()) return order;
  const Gateway& gateway = gateway_of(comm, domain, ring_index);
  std::rotate(order.begin(), std::ranges::find(order, gateway.gpu), order.end());
  // Where any order will do, it goes round the way that ends nearer to the gateway's NICs.
  if (domain.on_nvswitch) {
    const auto distance = [&](Rank rank) {
      const Place place = platform.cluster().place(rank);
      return place.node != platform.cluster().place(gateway.gpu).node
                 ? Reach::socket_link
                 : reach_to_nic(platform.cluster(), place, gateway.nics[0]);
    };
    if (distance(order[1]) < distance(order.back())) std::reverse(order.begin() + 1, order.end());
  }
  return order;
}

}  // namespace hopcast::cost_models
