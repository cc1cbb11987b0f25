// The network between nodes: leaves, spines within a pod, and a core between pods or a link between sites. It is
// regular, so it is held as counts rather than as a graph.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

enum class Network { infiniband, roce, efa, slingshot, omnipath, tcpxo, tcp };
inline constexpr std::array<std::string_view, 7> kNetworkNames = {"infiniband", "roce",  "efa", "slingshot",
                                                                  "omnipath",   "tcpxo", "tcp"};
constexpr std::string_view name_of(Network value) { return kNetworkNames[static_cast<int>(value)]; }

// On rails, a leaf joins the same-numbered NIC of each of its nodes. In a fat tree it joins all their NICs. A rail-only
// fabric has no switch that joins two rails, so traffic changes rail within its node.
enum class Cabling { rail_optimised, fat_tree, rail_only };
inline constexpr std::array<std::string_view, 3> kCablingNames = {"rail-optimised", "fat-tree", "rail-only"};
constexpr std::string_view name_of(Cabling value) { return kCablingNames[static_cast<int>(value)]; }

// Adaptive routing spreads every flow over all uplinks. ECMP pins each to the one that its hash picks.
enum class Routing { adaptive, ecmp };
inline constexpr std::array<std::string_view, 2> kRoutingNames = {"adaptive", "ecmp"};

struct FabricSpec {
  Network network = Network::infiniband;
  int mtu = 4096;
  Cabling cabling = Cabling::rail_optimised;
  int nodes_per_leaf = 32;
  double oversubscription = 1;  // a leaf's ports over its uplinks
  int nodes_per_pod = 0;        // zero for a single pod
  double pod_oversubscription = 1;
  Routing routing = Routing::adaptive;
  int routing_seed = 0;
  bool in_network_reduction = false;  // SHARP
  int queue_pairs = 1;                // of each connection
  int planes = 1;                     // each takes an equal part of every port, and of every flow
  // With a rate, each pod is a site, and has one link of that rate to the others.
  sim::Bandwidth site_rate;
  sim::Duration site_round_trip;

  bool operator==(const FabricSpec&) const = default;
  bool has_sites() const { return site_rate > sim::Bandwidth(); }
};

// Whether the nodes under a leaf can send more than its uplinks carry, or be hashed onto one of them.
bool can_fill_uplinks(const FabricSpec& fabric, int nodes);

struct Port {
  int node = 0;
  int nic = 0;
};

// What lies between two ports. Uplinks that cannot fill before the ports do are left out.
struct Crossing {
  int switches = 1;
  int uplink_count = 0;
  std::array<std::uint32_t, 4> uplinks = {};
  sim::Duration between_sites;  // one way
};

// Numbers each direction of each uplink, or bundle of uplinks, from zero.
class Fabric {
 public:
  Fabric(const FabricSpec& spec, int nodes, int nics_per_node, sim::Bandwidth port_rate);

  const FabricSpec& spec() const { return spec_; }
  // `flow` tells apart the connections between one pair of ports. One that stands for very many has none, and
  // takes the uplinks in turn with its neighbours, as so many hashes would on average.
  Crossing cross(Port from, Port to, std::optional<std::uint64_t> flow, int plane = 0) const;

  std::uint32_t uplink_count() const { return leaves_.wires() + pods_.wires(); }
  LinkKind kind(std::uint32_t uplink) const;
  sim::Bandwidth rate(std::uint32_t uplink) const { return (uplink < leaves_.wires() ? leaves_ : pods_).rate; }
  std::string name(std::uint32_t uplink) const;

 private:
  struct Tier {
    int switches = 0;
    int uplinks = 0;  // of each switch
    sim::Bandwidth rate;
    int planes = 1;  // among which its uplinks are dealt out

    std::uint32_t wires() const { return 2U * switches * uplinks; }
  };

  Tier tier(int switches, double ports_worth, bool oversubscribed, sim::Bandwidth port_rate) const;

  FabricSpec spec_;
  int nics_ = 0;
  int rails_ = 1;
  Tier leaves_;
  Tier pods_;
};

}  // namespace hopcast::topology
