// A cluster is node types times counts, joined by a fabric. Ranks number its GPUs node by node.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/topology/fabric.hpp"
#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

inline constexpr int kMostGpus = 1 << 20;

using Rank = int;

// One direction of one link, anywhere in the cluster. They are numbered from zero without being built.
using WireId = std::uint32_t;

struct Wire {
  LinkKind kind = LinkKind::pcie;
  sim::Bandwidth rate;
};

// The kinds of device that a wire leaves and enters. In the fabric the upper end is empty, and the lower counts as a
// NIC.
struct WireEnds {
  std::optional<DeviceKind> from;
  std::optional<DeviceKind> to;

  auto operator<=>(const WireEnds&) const = default;
};

struct NodeGroup {
  NodeType type;
  int count = 1;
};

struct Place {
  int group = 0;
  int node = 0;
  int gpu = 0;  // within the node
};

struct ClusterSpec {
  std::string name;
  std::vector<NodeGroup> groups;
  FabricSpec fabric;
  int nvlink_domain = 0;        // GPUs whose NVSwitches are joined; zero if none are
  input::Object file;           // that it was read from, whose "nccl_version" and "nccl_env" the cost models read
  int whole_nvlink_domain = 0;  // of which a scheduler gives the job `nvlink_domain`
};

// The values of both maps are shares of the usual speed.
struct Flaws {
  std::map<Rank, double> gpu_speeds;
  std::map<WireId, double> wire_shares;
  int links = 0;  // how many are degraded

  bool operator==(const Flaws&) const = default;
};

class Cluster {
 public:
  explicit Cluster(ClusterSpec spec);

  const ClusterSpec& spec() const { return spec_; }
  const Fabric& fabric() const { return fabric_; }
  int gpu_count() const { return starts_.back().rank; }
  int node_count() const { return starts_.back().node; }

  Place place(Rank rank) const;
  const NodeType& type(const Place& place) const { return spec_.groups[place.group].type; }
  const Gpu& gpu(Rank rank) const;

  const Flaws& flaws() const { return flaws_; }
  void set_flaws(Flaws flaws) { flaws_ = std::move(flaws); }
  double speed(Rank rank) const { return flaws_.gpu_speeds.contains(rank) ? flaws_.gpu_speeds.at(rank) : 1; }

  // The same for all nodes that NVLink joins, and otherwise for the GPUs of one node.
  int domain(const Place& place) const;

  WireId wire(const Place& place, Hop hop) const;
  WireId port_wire(const Place& place, int nic, bool outgoing) const;
  WireId uplink_wire(std::uint32_t uplink) const { return starts_.back().wire + uplink; }
  WireId wire_count() const { return uplink_wire(fabric_.uplink_count()); }
  bool is_uplink(WireId id) const { return id >= uplink_wire(0) && id < wire_count(); }

  Wire wire(WireId id) const;
  WireEnds ends(WireId id) const;
  // "node3 gpu0 > switch0"
  std::string wire_name(WireId id) const;
  // Of a wire in a node: the GPUs at its ends, or those that are nearest to its NIC, or else all of the node's.
  std::vector<Rank> gpus_beside(WireId id) const;

 private:
  // Where a group's numbering begins. One more entry marks the end.
  struct Start {
    Rank rank = 0;
    int node = 0;
    WireId wire = 0;
  };
  struct NodeWire {
    const NodeType& type;
    int node;
    int index;  // two for each link, then two for each port
  };

  WireId first_wire(const Place& place) const;
  NodeWire locate(WireId id) const;

  ClusterSpec spec_;
  std::vector<Start> starts_;
  Fabric fabric_;
  Flaws flaws_;
};

// What answers call that kind of link: its name, or "xGMI" for the links between AMD's GPUs.
std::string_view link_name(const Cluster& cluster, LinkKind kind);

// "8 nodes of 8 h100-sxm on NVSwitch, 8 x 400 Gb/s infiniband, rail-optimised"
std::string describe(const Cluster& cluster);

}  // namespace hopcast::topology
