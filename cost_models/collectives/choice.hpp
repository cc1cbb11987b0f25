// The ways in which a collective can be run.
#pragma once

#include <array>
#include <string_view>

#include "hopcast/traces/trace.hpp"

namespace hopcast::cost_models {

using traces::CollectiveOp;

// `direct` is plain sends and receives. `hierarchical` is three ring collectives in turn, which NCCL never picks.
enum class Algorithm { ring, tree, nvls, nvls_tree, collnet, pat, direct, hierarchical };
inline constexpr std::array<std::string_view, 8> kAlgorithmNames = {"ring",    "tree", "nvls",   "nvls-tree",
                                                                    "collnet", "pat",  "direct", "hierarchical"};
constexpr std::string_view name_of(Algorithm value) { return kAlgorithmNames[static_cast<int>(value)]; }

enum class Protocol { ll, ll128, simple };
inline constexpr std::array<std::string_view, 3> kProtocolNames = {"ll", "ll128", "simple"};
constexpr std::string_view name_of(Protocol value) { return kProtocolNames[static_cast<int>(value)]; }

// Bytes sent for each byte of payload: LL's flags take 4 bytes in 8, and LL128's 8 in 128.
constexpr double inflation(Protocol protocol) { return std::array{2.0, 128.0 / 120, 1.0}[static_cast<int>(protocol)]; }

struct Choice {
  Algorithm algorithm = Algorithm::ring;
  Protocol protocol = Protocol::simple;
  int channels = 1;  // each takes an SM on every GPU
};

constexpr bool is_sharded(CollectiveOp op) {
  return op == CollectiveOp::all_gather || op == CollectiveOp::reduce_scatter;
}
constexpr bool is_rooted(CollectiveOp op) { return op == CollectiveOp::broadcast || op == CollectiveOp::reduce; }
constexpr bool is_pairwise(CollectiveOp op) { return op == CollectiveOp::all_to_all || op == CollectiveOp::send_recv; }

// nccl-tests' busbw over its algbw: the bytes that cross each hop of a ring, over the size.
constexpr double bus_factor(CollectiveOp op, int ranks) {
  if (is_rooted(op) || op == CollectiveOp::send_recv) return 1;
  return (op == CollectiveOp::all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

}  // namespace hopcast::cost_models
