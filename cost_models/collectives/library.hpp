// What hopcast needs to know of a collective library. NCCL and its forks share their algorithms and transports, so
// those are modelled once, and a library gives only what sets it apart.
#pragma once

#include <array>
#include <memory>

#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/cost_models/collectives/tuner_tables.hpp"
#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::cost_models {

class Platform;
class Tuner;
struct CommunicatorLayout;

// What a calibration found of an operation that the shared constants could not explain, by operation. All are 1 until
// then.
struct OwnScales {
  std::array<double, traces::kCollectiveOpNames.size()> latency;
  std::array<double, traces::kCollectiveOpNames.size()> bytes;
};

// The profile's constants for collectives, looked up once. data/constants.json says what each means.
struct NcclConstants {
  ByProtocol base_us;
  ByProtocol nvlink_step_us;
  ByProtocol pcie_step_us;
  ByProtocol tree_step_share;
  ByProtocol proxy_us;
  ByProtocol channel_gb_s;
  ByProtocol host_channel_gb_s;
  ByProtocol network_channel_gb_s;
  ByGeneration latency_scale;
  ByGeneration channel_scale;
  ByGeneration nvls_channel_gb_s;
  ByGeneration nvls_share;
  ByGeneration memory_share;
  ByGeneration gather_copy_exposed;
  ByGeneration drain_scale;
  double flush_us;
  double ll128_pack_us;
  double nvls_step_us;
  double drain_chunks;
  double nvls_drain_chunks;
  double channel_drift;
  double eager_bytes;
  double send_drain_chunks;
  double send_chunk_us;
  double proxy_message_us;
  double local_peer_us;
  double remote_peer_us;
  ByGeneration nvls_tree_share;
  double host_wait_share;
  double host_one_way_share;
  double nvls_chunk_us;
  double send_drift;
  double socket_round_trips;
  double multimem_step_us;
  double engine_start_us;
  double engine_barrier_us;
  double engine_pcie_barrier_us;
  double engine_link_share;
  ByGeneration engine_multimem_gb_s;
  OwnScales within_node;
  OwnScales across_nodes;
};

// Implementations must be safe to share between threads.
class CollectiveLibrary {
 public:
  virtual ~CollectiveLibrary() = default;

  // The name that answers and messages give it.
  virtual std::string_view name() const { return "NCCL"; }
  // Whether its one-shot and two-shot schedules pass through its usual queues, and not straight to mapped buffers.
  virtual bool queues_shots() const { return false; }
  // The version and the environment that the user stated.
  virtual const NcclSettings& settings() const = 0;
  // What its kernels and its proxy really cost.
  virtual const NcclConstants& constants() const = 0;
  // What it believes that they cost, which decides what it picks.
  virtual const TunerTables& tables() const = 0;
  // What picks the algorithm, protocol and channels of each call in one communicator. It may refer to both arguments.
  virtual std::unique_ptr<const Tuner> tuner(const Platform& platform, const CommunicatorLayout& comm) const = 0;
};

}  // namespace hopcast::cost_models
