// The ways in which a collective can be run.
#pragma once

#include <array>
#include <string_view>

#include "hopcast/input/enum_table.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::cost_models {

using traces::CollectiveOp;

// `direct` is plain sends and receives. `hierarchical` is three ring collectives in turn, which NCCL never picks.
// In `one_shot` every GPU exchanges with every other at once, and `two_shot` does so twice, to reduce and then to
// gather. `multimem` does that through the NVSwitch.
enum class Algorithm { ring, tree, nvls, nvls_tree, collnet, pat, direct, hierarchical, one_shot, two_shot, multimem };

// Every default is the one that assumes the least, so a new algorithm has no shortcut until its row claims it.
struct AlgorithmTraits {
  Algorithm value = Algorithm::ring;
  std::string_view name;
  // As NCCL's tuner interface has it. It is empty if NCCL has no such algorithm, and so never picks it.
  std::string_view nccl_name;
  int least_nccl_version = 0;
  bool has_ll = false;
  bool has_ll128 = false;
  bool uses_nvswitch = false;  // to reduce or multicast
  // extrapolated_graph() knows how its hops grow with the nodes. Otherwise it is laid on all of them.
  bool extrapolates = false;
  // It works on buffers that every GPU has mapped, with no queue between them, so nothing is copied in or out.
  bool maps_peers = false;
};

inline constexpr auto kAlgorithmTraits = std::to_array<AlgorithmTraits>({
    {.value = Algorithm::ring,
     .name = "ring",
     .nccl_name = "ring",
     .has_ll = true,
     .has_ll128 = true,
     .extrapolates = true},
    {.value = Algorithm::tree,
     .name = "tree",
     .nccl_name = "tree",
     .has_ll = true,
     .has_ll128 = true,
     .extrapolates = true},
    {.value = Algorithm::nvls,
     .name = "nvls",
     .nccl_name = "nvls",
     .least_nccl_version = 21700,
     .uses_nvswitch = true,
     .extrapolates = true},
    {.value = Algorithm::nvls_tree,
     .name = "nvls-tree",
     .nccl_name = "nvls_tree",
     .least_nccl_version = 21800,
     .uses_nvswitch = true,
     .extrapolates = true},
    {.value = Algorithm::collnet, .name = "collnet", .nccl_name = "collnet_chain", .extrapolates = true},
    {.value = Algorithm::pat, .name = "pat", .nccl_name = "pat", .least_nccl_version = 22300},
    {.value = Algorithm::direct, .name = "direct", .has_ll = true, .extrapolates = true},
    {.value = Algorithm::hierarchical, .name = "hierarchical", .has_ll = true, .has_ll128 = true},
    {.value = Algorithm::one_shot, .name = "one-shot", .has_ll = true, .maps_peers = true},
    {.value = Algorithm::two_shot, .name = "two-shot", .has_ll = true, .maps_peers = true},
    {.value = Algorithm::multimem, .name = "multimem", .uses_nvswitch = true, .maps_peers = true},
});
inline constexpr auto kAlgorithmNames = input::names_in(kAlgorithmTraits);

constexpr const AlgorithmTraits& traits_of(Algorithm value) { return kAlgorithmTraits.at(static_cast<int>(value)); }
constexpr std::string_view name_of(Algorithm value) { return traits_of(value).name; }
constexpr bool is_of_nccl(Algorithm value) { return !traits_of(value).nccl_name.empty(); }

enum class Protocol { ll, ll128, simple };
inline constexpr std::array<std::string_view, 3> kProtocolNames = {"ll", "ll128", "simple"};
constexpr std::string_view name_of(Protocol value) { return kProtocolNames[static_cast<int>(value)]; }

using ByProtocol = std::array<double, kProtocolNames.size()>;

// Bytes sent for each byte of payload: LL's flags take 4 bytes in 8, and LL128's 8 in 128.
constexpr double inflation(Protocol protocol) { return std::array{2.0, 128.0 / 120, 1.0}[static_cast<int>(protocol)]; }

struct Choice {
  Algorithm algorithm = Algorithm::ring;
  Protocol protocol = Protocol::simple;
  int channels = 1;        // each takes an SM on every GPU
  bool by_engine = false;  // a serving engine's own kernel, and not the library's

  bool operator==(const Choice&) const = default;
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
