// The ranks of one communicator, as NCCL lays its rings over them.
#pragma once

#include <span>
#include <vector>

#include "hopcast/cost_models/collectives/transport.hpp"

namespace hopcast::cost_models {

// What NCCL calls a node: the ranks that reach each other without the network, as those of a node or NVLink domain do.
struct Domain {
  std::vector<Rank> ranks;
  bool on_nvswitch = false;
  // Each passes all the ranks. A mesh has one for each NVLink of a GPU; anything else has one.
  std::vector<std::vector<Rank>> rings;
  bool rings_on_nvlink = false;
  // Where rings and trees meet the network, each with NICs of its own. None if the communicator has one domain.
  std::vector<Gateway> gateways;
  std::vector<int> ring_of_lane;
  double links_per_ring = 1;  // of a mesh, on each hop
  // Whether its rings do not close, but each run from one gateway to another.
  bool has_open_rings = false;
  int lane_shift = 0;  // by which the lanes of a ring collective are moved on, to stay on their rails
};

struct CommunicatorLayout {
  int size = 0;
  std::vector<Domain> domains;
  // How many distinct rings there are. They share the bytes equally: one for each gateway, or for each ring of a lone
  // domain.
  int lanes = 1;

  bool is_networked() const { return domains.size() > 1; }
  Rank first() const { return domains[0].ranks[0]; }
};

// There must be at least two ranks.
CommunicatorLayout lay_out_communicator(const Platform& platform, std::span<const Rank> ranks);

// What a send moves in one step.
sim::Bytes send_chunk(const Platform& platform, const CommunicatorLayout& comm);

const Gateway& gateway_of(const CommunicatorLayout& comm, const Domain& domain, int ring_index);

// The domain's ranks in the order of a ring, from its gateway on.
std::vector<Rank> ring_order(const Platform& platform, const CommunicatorLayout& comm, const Domain& domain,
                             int ring_index);

}  // namespace hopcast::cost_models
