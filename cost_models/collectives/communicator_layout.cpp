#include "hopcast/cost_models/collectives/communicator_layout.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace hopcast::cost_models {
namespace {

using topology::Place;
using topology::Reach;

constexpr int kMostDistinctRings = 32;

// With one link between every two GPUs there is no room to spare, and a search seldom finds rings that fill them all.
bool is_thin_mesh(const LinkCounts& links) {
  return links.size() > 2 && std::ranges::all_of(links, [](const std::vector<int>& row) {
           return std::ranges::count(row, 1) == std::ssize(row) - 1;
         });
}

void set_mesh_rings(Domain& domain, Rings rings) {
  domain.rings_on_nvlink = true;
  domain.rings = std::move(rings);
  for (std::vector<Rank>& ring : domain.rings) {
    for (Rank& rank : ring) rank = domain.ranks[rank];
  }
}

// It walks the PCIe tree, always to the nearest GPU left, so that it crosses each uplink once.
void order_pcie_ring(const Platform& platform, std::vector<Rank>& ring) {
  const topology::Cluster& cluster = platform.cluster();
  const topology::NodeType& type = cluster.type(cluster.place(ring[0]));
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
}

void find_rings(const Platform& platform, Domain& domain, bool is_networked) {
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
  const auto count = static_cast<int>(ranks.size());
  if (is_thin_mesh(links)) {
    domain.has_open_rings = is_networked && count % 2 == 0;
    domain.links_per_ring = domain.has_open_rings ? 1 : 0.5;
    set_mesh_rings(domain, domain.has_open_rings ? zigzag_paths(count) : zigzag_rings(count));
  } else if (const Rings& packed = platform.rings(links); !packed.empty()) {
    set_mesh_rings(domain, packed);
  } else {
    order_pcie_ring(platform, domain.rings[0]);
  }
}

// Rings over PCIe share its links, so there are only as many as it takes for their NICs to fill those.
int most_pcie_rings(const Platform& platform, const Domain& domain) {
  if (domain.gateways.empty()) return 1;
  const Place gpu = platform.cluster().place(domain.gateways[0].gpu);
  const topology::NodeType& type = platform.cluster().type(gpu);
  const topology::DeviceId device = type.gpu_device(gpu.gpu);
  const double port = type.nic_rate(domain.gateways[0].nics[0]).gigabytes_per_second();
  const double slot = planned_gb_s(platform, type, type.host_route(device, type.memory_of(device)));
  return static_cast<int>(std::clamp<double>(std::ceil(slot / port), 1, kMostDistinctRings));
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

// Each lane takes the next of the domain's rings that lets it leave by a GPU which no other lane leaves by.
void deal_rings(const CommunicatorLayout& comm, Domain& domain) {
  const auto count = static_cast<int>(domain.rings.size());
  std::vector<Rank> exits;
  for (int ring_index = 0; ring_index < comm.lanes; ++ring_index) {
    if (domain.has_open_rings) {
      const auto head = std::ranges::find(domain.ranks, gateway_of(comm, domain, ring_index).gpu);
      domain.ring_of_lane.push_back(static_cast<int>(head - domain.ranks.begin()));
      continue;
    }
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
    const auto is_apart = [&] {
      return place.node == last.node ? meet_over_network(platform, last, place) : !uses_nvlink(platform, last, place);
    };
    if (comm.domains.empty() || is_apart()) comm.domains.emplace_back();
    comm.domains.back().ranks.push_back(rank);
    last = place;
  }

  comm.lanes = kMostDistinctRings;
  for (Domain& domain : comm.domains) {
    find_rings(platform, domain, comm.is_networked());
    if (comm.is_networked()) find_gateways(platform, domain);
    comm.lanes = std::min<int>(comm.lanes, comm.is_networked() ? domain.gateways.size() : domain.rings.size());
    if (!domain.rings_on_nvlink) comm.lanes = std::min(comm.lanes, most_pcie_rings(platform, domain));
  }
  // An open ring ends opposite to where it began, so in every other domain it begins there.
  for (std::size_t index = 1; index < comm.domains.size(); index += 2) {
    if (comm.domains[index].has_open_rings) comm.domains[index].lane_shift = comm.lanes / 2;
  }
  for (Domain& domain : comm.domains) deal_rings(comm, domain);
  return comm;
}

sim::Bytes send_chunk(const Platform& platform, const CommunicatorLayout& comm) {
  if (comm.is_networked()) return platform.library().settings().net_chunk.value_or(sim::kibibytes(128));
  return sim::kibibytes(comm.domains[0].rings_on_nvlink ? 512 : 128);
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
  // Where either direction will do, it goes round the way that ends nearer to the gateway's NICs.
  if ((domain.on_nvswitch || !domain.rings_on_nvlink) && order.size() > 2) {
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
