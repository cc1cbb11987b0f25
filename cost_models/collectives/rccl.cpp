// The rules are those of github.com/ROCm/rccl at 0cbce2a7 (src/graph/tuning.cc and paths.cc, and src/init.cc), and of
// its src/rccl_wrap.cc at 00c78b70.
#include "hopcast/cost_models/collectives/rccl.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "hopcast/cost_models/collectives/algorithms.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"

namespace hopcast::cost_models {
namespace {

constexpr std::string_view kRcclTables =
#include "rccl_tuner.json.inc"
    ;

// The shares of the rings' bandwidth that RCCL expects, by protocol.
struct RcclShares {
  // Of a ring across nodes, by power of two from 64 bytes. The last holds for all larger sizes.
  std::array<std::vector<double>, kProtocolNames.size()> ring_shares;
  ByProtocol ring_ratios = {};
  std::array<ByProtocol, 2> tree_ratios = {};  // on up to two nodes, and on more
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RcclShares, ring_shares, ring_ratios, tree_ratios)

const RcclShares& rccl_shares() {
  static const auto kShares =
      nlohmann::json::parse(kRcclTables, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true)
          .get<RcclShares>();
  return kShares;
}

class RcclTuner : public Tuner {
 public:
  RcclTuner(const Platform& platform, const CommunicatorLayout& comm) : Tuner(platform, comm) {
    constexpr int kPairChannels = 32;
    constexpr int kChannelsPerLink = 8;
    if (!comm.domains[0].rings_on_nvlink) return;
    const int links = comm.is_networked() ? comm.lanes : comm.size - 1;
    set_channels(comm.size == 2 ? kPairChannels : kChannelsPerLink * links);
  }

  bool is_safe(Protocol protocol) const override { return protocol != Protocol::ll128; }

  Choice choose(CollectiveOp op, sim::Bytes size, std::optional<Algorithm> algorithm,
                std::optional<Protocol> protocol) const override {
    const NcclSettings& settings = platform().library().settings();
    const bool is_free =
        !algorithm && !protocol && settings.banned_algorithms[static_cast<int>(op)].none() && !settings.protocols_given;
    const bool is_whole_board = comm().size == 8 && !comm().is_networked() && comm().domains[0].rings_on_nvlink;
    if (!is_free || !is_whole_board ||
        !obstacle(platform(), comm(), CollectiveOp::all_reduce, Algorithm::two_shot).empty())
      return Tuner::choose(op, size, algorithm, protocol);
    // Stored schedules go straight to every peer.
    if (op == CollectiveOp::all_reduce && size <= sim::mebibytes(16))
      return Tuner::choose(op, size, Algorithm::two_shot, size < sim::kibibytes(512) ? Protocol::ll : Protocol::simple);
    const bool is_cdna3 = platform().cluster().gpu(comm().first()).generation == topology::Generation::cdna3;
    if (op == CollectiveOp::all_gather && size <= sim::mebibytes(is_cdna3 ? 4 : 8))
      return Tuner::choose(op, size, Algorithm::one_shot, Protocol::simple);
    return Tuner::choose(op, size, algorithm, protocol);
  }

 private:
  bool is_enabled(CollectiveOp op, Algorithm algorithm) const override {
    return (algorithm == Algorithm::ring || algorithm == Algorithm::tree || algorithm == Algorithm::direct) &&
           Tuner::is_enabled(op, algorithm);
  }

  double bandwidth(CollectiveOp op, Algorithm algorithm, Protocol protocol) const override {
    const auto p = static_cast<int>(protocol);
    if (algorithm == Algorithm::tree)
      return ring_bus_gb_s() * rccl_shares().tree_ratios[comm().domains.size() <= 2 ? 0 : 1][p] / 2;
    return ring_bus_gb_s() * rccl_shares().ring_ratios[p] / bus_factor(op, comm().size);
  }

  double size_share(Algorithm algorithm, Protocol protocol, std::size_t power) const override {
    if (algorithm != Algorithm::tree && !comm().is_networked()) return 1;
    const auto& by_protocol =
        algorithm == Algorithm::tree ? platform().library().tables().tree_shares : rccl_shares().ring_shares;
    const std::vector<double>& shares = by_protocol[static_cast<int>(protocol)];
    return shares[std::min(power, shares.size() - 1)];
  }

  int local_peer_channels() const override { return 4 * Tuner::local_peer_channels(); }
};

}  // namespace

RcclLibrary::RcclLibrary(const topology::Cluster& cluster, const Profile& profile)
    : NcclLibrary(cluster, profile), constants_(NcclLibrary::constants()) {
  constants_.base_us = profile.get("rccl.base_us", kProtocolNames);
  constants_.nvlink_step_us = profile.get("rccl.xgmi_step_us", kProtocolNames);
}

const TunerTables& RcclLibrary::tables() const {
  static const TunerTables kTables = read_tuner_tables(kRcclTables);
  return kTables;
}

std::unique_ptr<const Tuner> RcclLibrary::tuner(const Platform& platform, const CommunicatorLayout& comm) const {
  return std::make_unique<RcclTuner>(platform, comm);
}

}  // namespace hopcast::cost_models
