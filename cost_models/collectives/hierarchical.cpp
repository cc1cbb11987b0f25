#include "hopcast/cost_models/collectives/hierarchical.hpp"

#include "hopcast/cost_models/collectives/wiring_size.hpp"

namespace hopcast::cost_models {

CommunicatorLayout rail_of(const Platform& platform, const CommunicatorLayout& comm, std::size_t place) {
  std::vector<Rank> ranks;
  ranks.reserve(comm.domains.size());
  for (const Domain& domain : comm.domains) ranks.push_back(domain.ranks[place]);
  return lay_out_communicator(platform, ranks);
}

AlgorithmGraph wire_each_node(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  check_wiring_size(comm, Algorithm::hierarchical);
  std::vector<CommunicatorLayout> nodes;
  nodes.reserve(comm.domains.size());
  for (const Domain& domain : comm.domains) nodes.push_back(lay_out_communicator(platform, domain.ranks));
  return wire_rings(platform, nodes, op);
}

AlgorithmGraph wire_each_rail(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op) {
  check_wiring_size(comm, Algorithm::hierarchical);
  std::vector<CommunicatorLayout> rails;
  rails.reserve(comm.domains[0].ranks.size());
  for (std::size_t place = 0; place < comm.domains[0].ranks.size(); ++place)
    rails.push_back(rail_of(platform, comm, place));
  return wire_rings(platform, rails, op);
}

}  // namespace hopcast::cost_models
