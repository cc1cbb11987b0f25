// Lays each algorithm on a communicator's links. docs/models/collectives.md describes them.
#pragma once

#include <span>
#include <string>

#include "hopcast/cost_models/collectives/algorithm_graph.hpp"
#include "hopcast/cost_models/collectives/communicator_layout.hpp"

namespace hopcast::cost_models {

// Why this machine cannot run the operation that way, whatever NCCL's settings. Empty if it can.
std::string_view obstacle(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op,
                          Algorithm algorithm);

// For any algorithm but `hierarchical`. An all-to-all among very many ranks is wired to a stratified sample of its
// far peers, unless `every_pair` is set.
AlgorithmGraph wire(const Platform& platform, const CommunicatorLayout& comm, CollectiveOp op, Algorithm algorithm,
                    bool every_pair = false);

// Rings in communicators of one shape, all running at once.
AlgorithmGraph wire_rings(const Platform& platform, std::span<const CommunicatorLayout> comms, CollectiveOp op);

// The connection of a send or an all-to-all. `home` is the sender's domain.
TransportPath connect_peers(const Platform& platform, const Domain& home, Rank from, Rank to,
                            std::optional<std::uint64_t> flow);

// The edges of one of the two trees over so many domains, as {child, parent} from the leaves up.
std::vector<std::pair<int, int>> binary_tree(int count, bool second);

// One message.
AlgorithmGraph wire_send(const Platform& platform, Rank from, Rank to);

}  // namespace hopcast::cost_models
