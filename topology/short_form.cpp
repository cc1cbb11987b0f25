#include "hopcast/topology/short_form.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/topology/host.hpp"

namespace hopcast::topology {
namespace {

enum class IntraNode { nvswitch, nvlink_direct, nvlink_bridge, xgmi, pcie };
constexpr std::array<std::string_view, 5> kIntraNodeNames = {"nvswitch", "nvlink-direct", "nvlink-bridge", "xgmi",
                                                             "pcie"};

using input::KeyType;

constexpr auto kShortFormKeysRows = std::to_array<input::FileKey>({
    {"gpu", KeyType::nested,
     "The model of GPU, as a name from `hopcast list gpus` or an object that describes another"},
    {"gpus_per_node",
     KeyType::count,
     "GPUs in each node (default: as in the GPU's usual machine)",
     {1, kMostGpusPerNode}},
    {"intra_node",
     KeyType::text,
     "How a node's GPUs are joined. nvlink-direct is a mesh without a switch, wired as in a DGX-1 for eight V100s, "
     "nvlink-bridge joins neighbouring cards, and xgmi is AMD's mesh (default: as in the GPU's usual machine)",
     {},
     kIntraNodeNames},
    {"gpus_per_nvlink_bridge",
     KeyType::count,
     "GPUs that one NVLink bridge joins (default: as in the GPU's usual machine, or else 2)",
     {2, 4}},
    {"gpus_per_switch",
     KeyType::count,
     "GPUs behind one PCIe switch; 0 for no switches (default: as in the GPU's usual machine)",
     {0, kMostGpusPerNode}},
    {"gpus_per_bridge",
     KeyType::count,
     "GPUs on one host bridge, which is a CPU's root of PCIe (default 1, or all of them on a desktop CPU)",
     {1, kMostGpusPerNode}},
    {"host_bridge_gb_s",
     KeyType::number,
     "GB/s of each host bridge, each way (default: that of the CPU's family)",
     {0.1, 1e5}},
    {"cpu_sockets",
     KeyType::count,
     "CPU sockets in each node, over which the GPUs are spread evenly "
     "(default: as many as the GPUs fill in their usual machine)",
     {1, 64}},
    {"socket_link_gb_s",
     KeyType::number,
     "GB/s between two CPU sockets, each way (default: that of the CPU's family)",
     {0.1, 1e5}},
    {"memory_channels",
     KeyType::count,
     "Channels of host memory on each socket (default: those of the CPU's family)",
     {1, 64}},
    {"memory_channel_gb_s",
     KeyType::number,
     "GB/s of each channel of host memory (default: that of the CPU's family)",
     {0.1, 1e5}},
    {"nics_per_node",
     KeyType::count,
     "Network cards in each node (default: one for each data-centre "
     "GPU, but one in all on tcp or with workstation GPUs)",
     {0, kMostGpusPerNode}},
    {"nic_gbps", KeyType::number, "Gb/s of each network card (default: as in the GPU's usual machine)", {0.1, 1e5}},
});
constexpr input::KeyTable kShortFormKeys(kShortFormKeysRows);

// The usual machine of a GPU whose description gives none.
input::Object plain_machine(const Gpu& gpu) {
  return input::Object::parse(
      fmt::format(R"({{"gpus_per_node": 8, "intra_node": "{}", "pcie": "gen5 x16", "gpus_per_switch": 1,
                       "cpu_sockets": 2, "nic_gbps": 400}})",
                  gpu.nvlinks == 0         ? "pcie"
                  : is_amd(gpu.generation) ? "xgmi"
                                           : "nvswitch"),
      "default machine");
}

// NVLinks between the V100s of a DGX-1: two quads of cube edges and face diagonals (NVIDIA's DGX-1 white paper).
int cube_mesh_links(int a, int b) {
  constexpr std::array<std::array<int, 4>, 4> kQuad = {{{0, 1, 1, 2}, {1, 0, 2, 1}, {1, 2, 0, 2}, {2, 1, 2, 0}}};
  if (a / 4 == b / 4) return kQuad[a % 4][b % 4];
  return a % 4 != b % 4 ? 0 : a % 4 < 2 ? 2 : 1;
}

// GPUs are the first devices, so a GPU's number is its device id.
void add_nvlinks(NodeSpec& spec, const input::Object& node, const Gpu& gpu, int gpus) {
  const auto wiring = node.choice<IntraNode>("intra_node", kIntraNodeNames);
  if (wiring == IntraNode::pcie) return;
  if (gpu.nvlinks == 0)
    node.fail("intra_node", fmt::format("{} has no NVLink; use 'pcie'", input::printable(gpu.name)));
  if (wiring == IntraNode::xgmi && !is_amd(gpu.generation))
    node.fail("intra_node", fmt::format("{} has no xGMI; its mesh is 'nvlink-direct'", input::printable(gpu.name)));
  const auto join = [&](DeviceId a, DeviceId b, int count) {
    if (count > 0) spec.links.push_back({a, b, LinkKind::nvlink, gpu.nvlink_rate * count, count});
  };
  const auto join_all = [&](DeviceId first, DeviceId end, int count) {
    for (DeviceId a = first; a < end; ++a) {
      for (DeviceId b = a + 1; b < end; ++b) join(a, b, count);
    }
  };
  if (wiring == IntraNode::nvswitch) {
    const DeviceId nvswitch = spec.add({"nvswitch", DeviceKind::nvswitch});
    for (int index = 0; index < gpus; ++index) join(index, nvswitch, gpu.nvlinks);
  } else if (wiring == IntraNode::nvlink_bridge) {
    const int bridged = kShortFormKeys.count(node, "gpus_per_nvlink_bridge", 2);
    for (int first = 0; first + 1 < gpus; first += bridged) {
      const int count = std::min(bridged, gpus - first);
      join_all(first, first + count, gpu.nvlinks / (count - 1));
    }
  } else if (gpu.nvlinks == 6 && gpus > 4 && gpus <= 8) {
    // Six links are a V100's, which are too few to join every pair of a DGX-1.
    for (int a = 0; a < gpus; ++a) {
      for (int b = a + 1; b < gpus; ++b) join(a, b, cube_mesh_links(a, b));
    }
  } else if (gpus - 1 > gpu.nvlinks) {
    node.fail("intra_node", fmt::format("{} {} cannot join {} GPUs directly; use {}", gpu.nvlinks,
                                        is_amd(gpu.generation) ? "xGMI links" : "NVLinks", gpus,
                                        is_amd(gpu.generation) ? "more nodes" : "'nvswitch' or 'nvlink-bridge'"));
  } else if (gpus > 1) {
    // An AMD board has one link for each pair, however few of its GPUs take part.
    join_all(0, gpus, is_amd(gpu.generation) ? 1 : gpu.nvlinks / (gpus - 1));
  }
}

std::vector<DeviceId> add_sockets(NodeSpec& spec, const input::Object& node) {
  const auto rate = [&](std::string_view key) { return sim::gigabytes_per_second(kShortFormKeys.number(node, key)); };
  const sim::Bandwidth memory_rate = rate("memory_channel_gb_s") * kShortFormKeys.count(node, "memory_channels");
  const sim::Bandwidth socket_rate = rate("socket_link_gb_s");
  std::vector<DeviceId> sockets;
  for (int index = 0; index < kShortFormKeys.count(node, "cpu_sockets"); ++index) {
    const DeviceId socket = spec.add({fmt::format("cpu{}", index), DeviceKind::socket});
    const DeviceId memory = spec.add({fmt::format("memory{}", index), DeviceKind::memory});
    spec.links.push_back({socket, memory, LinkKind::memory, memory_rate});
    for (const DeviceId other : sockets) spec.links.push_back({other, socket, LinkKind::socket, socket_rate});
    sockets.push_back(socket);
  }
  return sockets;
}

// Hangs the GPUs and NICs from the sockets. A NIC sits on the switch of the GPU that it serves, or else on a host
// bridge of its own on that GPU's socket.
void add_pcie_trees(NodeSpec& spec, const input::Object& node, const Gpu& gpu, int gpus) {
  const std::vector<DeviceId> sockets = add_sockets(spec, node);
  const Pcie pcie = read_pcie(node);
  const int per_switch = kShortFormKeys.count(node, "gpus_per_switch", 0);
  const int per_bridge = kShortFormKeys.count(node, "gpus_per_bridge", 1);
  const auto bridge_rate = sim::gigabytes_per_second(kShortFormKeys.number(node, "host_bridge_gb_s"));
  const bool on_c2c = gpu.c2c_rate > sim::Bandwidth();

  int bridges = 0;
  int switches = 0;
  const auto plug = [&](DeviceId device, DeviceId parent) {
    spec.links.push_back({device, parent, LinkKind::pcie, line_rate(pcie), 0, pcie});
  };
  const auto add_bridge = [&](DeviceId socket) {
    const DeviceId bridge = spec.add({fmt::format("bridge{}", bridges++), DeviceKind::host_bridge});
    spec.links.push_back({bridge, socket, LinkKind::host_bridge, bridge_rate});
    return bridge;
  };
  const auto socket_of = [&](int index) { return sockets[index * sockets.size() / gpus]; };

  std::vector<DeviceId> parents;
  DeviceId bridge = 0;
  for (int index = 0, in_socket = 0; index < gpus; ++index, ++in_socket) {
    if (index > 0 && socket_of(index) != socket_of(index - 1)) in_socket = 0;
    if (on_c2c) {
      spec.links.push_back({index, socket_of(index), LinkKind::c2c, gpu.c2c_rate});
      continue;
    }
    if (per_switch > 0 && in_socket % per_switch != 0) {
      parents.push_back(parents.back());
    } else {
      if (in_socket % per_bridge == 0) bridge = add_bridge(socket_of(index));
      parents.push_back(per_switch > 0 ? spec.add({fmt::format("switch{}", switches++), DeviceKind::pcie_switch})
                                       : bridge);
      if (per_switch > 0) plug(parents.back(), bridge);
    }
    plug(index, parents.back());
  }

  const int nics = kShortFormKeys.count(node, "nics_per_node", gpus);
  const auto port_rate = sim::gigabits_per_second(kShortFormKeys.number(node, "nic_gbps"));
  for (int index = 0; index < nics; ++index) {
    const int served = index * gpus / nics;
    const DeviceId nic =
        spec.add({.name = fmt::format("nic{}", index), .kind = DeviceKind::nic, .port_rate = port_rate});
    plug(nic, per_switch > 0 && !on_c2c ? parents[served] : add_bridge(socket_of(served)));
  }
}

}  // namespace

input::Names short_form_keys() {
  input::Names keys = kShortFormKeys.names();
  for (const std::string_view key : pcie_keys()) keys.push_back(key);
  return keys;
}

input::Object with_usual_machine(const input::Object& node, const input::Object& catalogue) {
  const input::Object entry = gpu_entry(node, catalogue);
  const input::Object usual = entry.has("machine") ? entry.object("machine") : plain_machine(read_gpu(entry));
  input::Object filled = node.over(usual);

  // Fewer GPUs than usual fill the first sockets only; more are spread over two at least.
  const int usual_gpus = kShortFormKeys.count(usual, "gpus_per_node", 8);
  const int gpus = kShortFormKeys.count(filled, "gpus_per_node");
  if (!node.has("cpu_sockets")) {
    const int sockets = kShortFormKeys.count(usual, "cpu_sockets", 1);
    const int needed = std::min((gpus * sockets + usual_gpus - 1) / usual_gpus, std::max(sockets, 2));
    filled = filled.with("cpu_sockets", std::to_string(needed), "the default");
  }
  // PCIe switches come with the usual wiring and with NVSwitch boards, whose GPUs pair up on them when NICs are few.
  if (!node.has("gpus_per_switch") && usual.has("gpus_per_switch")) {
    const std::string wiring = filled.text("intra_node");
    const bool has_switches = wiring == "nvswitch" || wiring == usual.text("intra_node", "");
    const bool few_nics = 2 * kShortFormKeys.count(filled, "nics_per_node", gpus) <= gpus;
    if (!has_switches || few_nics) filled = filled.with("gpus_per_switch", has_switches ? "2" : "0", "the default");
  }
  // The usual NVLink domain goes with the usual wiring.
  if (!node.has("nvlink_domain") && usual.has("nvlink_domain") &&
      (filled.text("intra_node") != "nvswitch" || usual.count("nvlink_domain", {0, 1e6}) % gpus != 0)) {
    filled = filled.with("nvlink_domain", "0", "the default");
  }

  // Plain Ethernet is one interface, unless the user says that there are more.
  if (!node.has("nics_per_node") && node.text("network", "") == "tcp")
    filled = filled.with("nics_per_node", "1", "the default");
  return with_host(filled);
}

NodeSpec read_short_form(const input::Object& node, const input::Object& catalogue) {
  const Gpu gpu = read_gpu(gpu_entry(node, catalogue));
  const int gpus = kShortFormKeys.count(node, "gpus_per_node");
  NodeSpec spec;
  for (int index = 0; index < gpus; ++index) spec.add({fmt::format("gpu{}", index), DeviceKind::gpu, gpu});
  add_nvlinks(spec, node, gpu, gpus);
  add_pcie_trees(spec, node, gpu, gpus);
  return spec;
}

input::KeyTable short_form_key_table() { return kShortFormKeys; }

}  // namespace hopcast::topology
