// What other tools' files say of a machine. What they leave unsaid is zero or empty.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hopcast/topology/fabric.hpp"

namespace hopcast::topology {

// The PCIe link from a device towards the CPU.
struct Uplink {
  int generation = 0;  // under load
  int lanes = 0;
  int best_generation = 0;  // that both its ends are capable of
  int best_lanes = 0;
  int max_payload = 0;
  int max_read_request = 0;
  int completion_boundary = 0;
  int tags = 0;
  bool ecrc = false;
};

// A GPU, a NIC's port, a PCIe switch or a host bridge.
struct Part {
  DeviceKind kind = DeviceKind::gpu;
  int parent = -1;  // among the parts
  int numa = -1;
  std::string bus_id;
  std::string pci_id;   // "10de:2330"
  std::string product;  // "H100 SXM5 80GB"
  std::string name;     // "mlx5_0"
  Uplink uplink;
  Network network = Network::tcp;  // the best that a NIC can do
  double gbps = 0;
};

using GpuPair = std::pair<int, int>;  // the lower number first

struct Nvlinks {
  std::map<GpuPair, int> pairs;
  std::map<int, int> to_switch;
  bool may_be_switched = false;  // nvidia-smi shows a path through the NVSwitch as it shows a cable

  bool operator==(const Nvlinks&) const = default;
  bool joins(GpuPair pair) const {
    return pairs.contains(pair) || (to_switch.contains(pair.first) && to_switch.contains(pair.second));
  }
};

// In order of how much each says of the PCIe tree.
enum class Format { gpu_list, p2p_matrix, path_matrix, nccl, hwloc, lspci };

struct NodeSurvey {
  std::string source;
  Format format = Format::gpu_list;
  std::vector<Part> parts;
  std::map<int, int> socket_of_numa;
  std::optional<Nvlinks> nvlinks;
  std::map<GpuPair, bool> peer_access;  // whether P2P works
  std::optional<CpuVendor> cpu_vendor;
  std::optional<bool> gpudirect;
  std::optional<bool> acs;
  bool on_sockets = false;  // NCCL found no RDMA device
  bool is_amd = false;      // known from the tool, even if the GPUs are not named

  int add(Part part);
  // Adds a bridge beneath `parent`, unless the one with its bus id is already there.
  int bridge(Part part, int parent);
  // Indices of parts, in the order of their bus ids, by which nvidia-smi numbers GPUs.
  std::vector<int> all(DeviceKind kind) const;
  int count(DeviceKind kind) const { return static_cast<int>(std::ranges::count(parts, kind, &Part::kind)); }
};

struct SlowPort {
  std::string adapter;  // "node17 mlx5_2"
  double gbps = 0;
};

struct FabricSurvey {
  std::string source;
  int nodes = 0;
  int switches = 0;
  int leaves = 0;
  int levels = 0;
  int blocks = 0;
  int nodes_per_leaf = 0;
  int nodes_per_pod = 0;
  int nodes_per_block = 0;
  int adapters = 0;
  int unnamed_adapters = 0;
  int nics_per_node = 0;
  double gbps = 0;
  double oversubscription = 0;
  std::optional<Cabling> cabling;
  bool sharp = false;
  std::vector<SlowPort> slow_ports;
  // The hosts beneath each leaf switch, by its name. On a rail-optimised fabric a host is beneath several.
  std::map<std::string, std::vector<std::string>> leaf_hosts = {};
};

struct Survey {
  std::vector<NodeSurvey> nodes;  // each a view of the same node
  std::vector<FabricSurvey> fabrics;
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;  // of damage
};

// Puts each NIC beside the GPU that it serves; with `on_switches`, that GPU gets a switch if it has none.
void spread_nics(NodeSurvey& node, std::vector<Part> nics, bool on_switches);

// As "0000:1a:00.0", however long its domain was written.
std::string plain_bus_id(std::string id);

// The PCIe generation of a rate in GT/s, or zero.
int generation_at(double gigatransfers);

// An idle GPU drops its link to gen1 or gen2 to save power, so those speeds say nothing.
inline constexpr int kIdleGeneration = 2;

// From a PCI class such as 0x0302 and a "vendor:device". A server's own display chip is no GPU.
bool is_gpu_class(int pci_class, const std::string& pci_id);
Network network_of_card(int pci_class, const std::string& pci_id);

// The greatest of those that occur most often.
template <class Value>
Value commonest_of(const std::vector<Value>& values) {
  std::map<Value, int> counts;
  for (const Value& value : values) ++counts[value];
  std::pair<int, Value> best = {};
  for (const auto& [value, count] : counts) {
    if (count >= best.first) best = {count, value};
  }
  return best.second;
}

}  // namespace hopcast::topology
