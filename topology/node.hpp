// One kind of machine: a graph of devices and links, and the routes through it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/topology/gpu.hpp"
#include "hopcast/topology/pcie.hpp"

namespace hopcast::topology {

enum class DeviceKind { gpu, nvswitch, pcie_switch, host_bridge, socket, memory, nic };
inline constexpr std::array<std::string_view, 7> kDeviceKindNames = {"gpu",    "nvswitch", "pcie-switch", "host-bridge",
                                                                     "socket", "memory",   "nic"};

// The last four lie outside the node: a NIC's port, the uplinks of a leaf switch and of a pod, and the link of a site.
enum class LinkKind { nvlink, pcie, c2c, host_bridge, socket, memory, port, leaf, pod, site };
inline constexpr std::array<std::string_view, 10> kLinkKindNames = {"NVLink",      "PCIe",        "C2C", "host bridge",
                                                                    "socket link", "host memory", "NIC", "leaf uplink",
                                                                    "pod uplink",  "site link"};
constexpr std::string_view name_of(LinkKind value) { return kLinkKindNames[static_cast<int>(value)]; }

enum class CpuVendor { intel, amd, arm };
inline constexpr std::array<std::string_view, 3> kCpuVendorNames = {"intel", "amd", "arm"};
constexpr std::string_view name_of(CpuVendor value) { return kCpuVendorNames[static_cast<int>(value)]; }

using DeviceId = int;

struct Device {
  std::string name;
  DeviceKind kind = DeviceKind::gpu;
  Gpu gpu;                   // of a GPU
  sim::Bandwidth port_rate;  // of a NIC

  bool operator==(const Device&) const = default;
};

struct Link {
  DeviceId a = 0;
  DeviceId b = 0;
  LinkKind kind = LinkKind::pcie;
  sim::Bandwidth rate;  // each way; host memory has one rate for reads and writes together
  int nvlinks = 0;      // side by side
  Pcie pcie;

  bool operator==(const Link&) const = default;
};

// A link crossed in one direction.
struct Hop {
  int link = 0;
  bool forward = true;  // from a to b

  Hop reversed() const { return {link, !forward}; }
};

// The farthest thing that a route passes. NCCL calls these NVL, PIX or PXB, PHB and SYS. It is a scale of distance,
// so its values compare.
enum class Reach { nvlink, pcie_switch, host, socket_link };

struct Route {
  std::vector<Hop> hops;
  Reach reach = Reach::nvlink;
};

// What a cluster file says of a node.
struct NodeSpec {
  std::vector<Device> devices;
  std::vector<Link> links;
  CpuVendor cpu_vendor = CpuVendor::intel;
  bool p2p = true;  // over PCIe
  bool nvlink_p2p = true;
  bool gpudirect = true;
  bool acs = false;  // PCIe switches send peer traffic up to the host bridge
  std::string cpu;   // its family in the catalogue; empty if that is not known

  bool operator==(const NodeSpec&) const = default;

  DeviceId add(Device device) {
    devices.push_back(std::move(device));
    return static_cast<DeviceId>(devices.size()) - 1;
  }
};

// GPUs and NICs are numbered from zero, in the order of the devices.
class NodeType {
 public:
  // Throws input::Error, at `where`, if a GPU or NIC cannot reach the rest.
  NodeType(NodeSpec spec, const std::string& where);

  const NodeSpec& spec() const { return spec_; }
  const Link& link(Hop hop) const { return spec_.links[hop.link]; }
  DeviceId target(Hop hop) const { return hop.forward ? link(hop).b : link(hop).a; }

  int gpu_count() const { return static_cast<int>(gpus_.size()); }
  int nic_count() const { return static_cast<int>(nics_.size()); }
  const Gpu& gpu(int index) const { return spec_.devices[gpus_[index]].gpu; }
  DeviceId gpu_device(int index) const { return gpus_[index]; }
  DeviceId nic_device(int index) const { return nics_[index]; }
  sim::Bandwidth nic_rate(int index) const { return spec_.devices[nics_[index]].port_rate; }

  // Whether two GPUs, by number, can reach each other's memory over PCIe.
  bool has_pcie_p2p(int from, int to) const;
  // Whether every two can.
  bool has_pcie_p2p() const;

  // The shortest route over everything but NVLink, between GPUs, NICs and memories. ACS detours are included.
  const Route& host_route(DeviceId from, DeviceId to) const { return host_routes_[from][to]; }
  // The nearest host memory to a GPU or NIC.
  DeviceId memory_of(DeviceId device) const { return memory_of_[device]; }
  // Between GPUs by number, direct or through the NVSwitch. No hops if there is neither.
  const Route& nvlink_route(int from, int to) const { return nvlink_routes_[from][to]; }
  // From a GPU up to the NVSwitch.
  std::optional<Hop> nvswitch_hop(int gpu) const { return nvswitch_hops_[gpu]; }
  // The NICs that are as near to a GPU as any.
  const std::vector<int>& nearest_nics(int gpu) const { return nearest_nics_[gpu]; }
  // Its share of those, when they are dealt out among the GPUs that have the same. It has at least one.
  std::vector<int> own_nics(int gpu) const;

 private:
  void find_host_routes(const std::string& where);
  void find_nvlink_routes();
  void find_nearest_nics();

  NodeSpec spec_;
  std::vector<DeviceId> gpus_;
  std::vector<DeviceId> nics_;
  std::vector<DeviceId> memories_;
  std::vector<std::vector<Route>> host_routes_;
  std::vector<DeviceId> memory_of_;
  std::vector<std::vector<Route>> nvlink_routes_;
  std::vector<std::optional<Hop>> nvswitch_hops_;
  std::vector<std::vector<int>> nearest_nics_;
};

}  // namespace hopcast::topology
