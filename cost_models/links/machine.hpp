// A cluster as things that can saturate: every wire, and each GPU's copy engines, staging and proxy thread.
#pragma once

#include <array>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/sim/engine.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::cost_models {

using topology::Rank;

// A wire's id, or one of the GPUs' resources, which follow them.
using ResourceId = std::uint32_t;

// `staging` is the time of a GPU that stages copies through the host, which its two directions partly take in turns.
// `proxy` is the time of the CPU thread that serves a GPU's network connections.
enum class GpuResource { send_engines, receive_engines, staging, proxy };

using ByGeneration = std::array<double, topology::kGenerationNames.size()>;

// What holds an operation back is named by Machine::kind, or by one of these. They are values in JSON answers.
inline constexpr std::string_view kLatencyLimit = "latency";
inline constexpr std::string_view kChannelLimit = "channels";
inline constexpr std::string_view kBounceLimit = "host bounce";
inline constexpr std::string_view kBufferLimit = "buffers in flight";

// The software that drives a network, which keys its constants. InfiniBand and RoCE share "verbs".
std::string_view stack_of(topology::Network network);

// The profile's constants for links, looked up once. data/constants.json says what each means.
struct LinkConstants {
  std::array<double, 6> dllp_share;
  std::array<double, 6> reply_bytes;
  std::array<double, 3> peer_payload_bytes;
  std::array<double, 3> socket_share;
  std::array<double, 3> turnaround;
  ByGeneration copy_header_bytes;
  ByGeneration kernel_header_bytes;
  ByGeneration ack_bytes;
  ByGeneration engine_gb_s;
  double gpu_reply_bytes;
  sim::Bytes kernel_reads;
  sim::Duration pcie_hop;
  sim::Duration nvlink_hop;
  sim::Duration socket_hop;
  double c2c_share;
  double memory_share;
  double header_bytes;
  double network_share;
  sim::Duration network_latency;
  sim::Duration switch_latency;
  sim::Duration message_gap;
  sim::Bandwidth socket_rate;
  sim::Bandwidth socket_thread_rate;
  sim::Bandwidth efa_copy_rate;
  double xgmi_header_bytes;
  double xgmi_ack_bytes;
  double c2c_ack_share;
  std::array<double, 3> nic_turnaround;
  std::array<double, 3> kernel_socket_share;
  double gen5_gpu_reply_bytes;
};

// Refers to the cluster and the profile, which must outlive it.
class Machine {
 public:
  Machine(const topology::Cluster& cluster, const Profile& profile);
  // With the NICs driven by another protocol than the fabric's own.
  Machine(const topology::Cluster& cluster, const Profile& profile, topology::Network network);

  const topology::Cluster& cluster() const { return cluster_; }
  const Profile& profile() const { return profile_; }
  topology::Network network() const { return network_; }
  const LinkConstants& links() const { return links_; }

  ResourceId resource(Rank rank, GpuResource kind) const;
  // In bytes per second, or for `staging` and `proxy` in seconds per second.
  double capacity(ResourceId id) const;
  // "NVLink", "sending copy engines"
  std::string_view kind(ResourceId id) const;
  // "NVLink gpu0 > nvswitch"
  std::string name(ResourceId id) const;

 private:
  const topology::Cluster& cluster_;
  const Profile& profile_;
  topology::Network network_;
  LinkConstants links_;
};

struct ResourceLoad {
  ResourceId resource = 0;
  sim::Bytes carried;  // on the wire
  double utilisation = 0;
};

// The loads of the wires among the resources, over a span of time, the busiest first. Only `carried` need be given.
std::vector<ResourceLoad> busiest_wires(const Machine& machine, std::vector<ResourceLoad> loads, sim::Duration span);

// Adds a machine's resources to an engine as they are first used.
class ResourceMap {
 public:
  ResourceMap(const Machine& machine, sim::Engine& engine) : machine_(machine), engine_(engine) {}

  // Takes a demand on the machine's resources.
  sim::DemandId add_demand(sim::Demand demand);
  // The same demand on the engine's resources, for a caller that adds uses of its own.
  sim::Demand on_engine(sim::Demand demand);

  // Of the wires, over a span of time, the busiest first.
  std::vector<ResourceLoad> loads(sim::Duration span) const;
  sim::ResourceId in_engine(ResourceId resource) const { return ids_.at(resource); }

 private:
  const Machine& machine_;
  sim::Engine& engine_;
  std::unordered_map<ResourceId, sim::ResourceId> ids_;
};

}  // namespace hopcast::cost_models
