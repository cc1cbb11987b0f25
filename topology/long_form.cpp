#include "hopcast/topology/long_form.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "hopcast/topology/short_form.hpp"

namespace hopcast::topology {
namespace {

constexpr std::size_t kMostDevices = 512;

using input::KeyType;

constexpr auto kLongFormKeysRows = std::to_array<input::FileKey>({
    {"devices", KeyType::nested, "In the long form, the list of the node's GPUs, switches, NICs, CPUs and memories"},
    {"links", KeyType::nested, "In the long form, the list of the links between the node's devices"},
});
constexpr input::KeyTable kLongFormKeys(kLongFormKeysRows);

constexpr auto kDeviceKeysRows = std::to_array<input::FileKey>({
    {"name", KeyType::text, "The name by which links refer to the device (required)"},
    {"kind", KeyType::text, "What the device is (required)", {}, kDeviceKindNames},
    {"gpu", KeyType::nested,
     "For a GPU, its model, as a name from `hopcast list gpus` or an "
     "object that describes another (default: the node's `gpu`)"},
    {"gbps", KeyType::number, "For a NIC, the Gb/s of its port (default: the node's nic_gbps)", {0.1, 1e5}},
});
constexpr input::KeyTable kDeviceKeys(kDeviceKeysRows);

constexpr auto kLinkKeysRows = std::to_array<input::FileKey>({
    {"from", KeyType::text, "The name of the device at one end (required)"},
    {"to", KeyType::text, "The name of the device at the other end (required). A link carries both directions"},
    {"nvlinks", KeyType::count, "How many NVLinks join a GPU to another GPU or to an NVSwitch", {1, 256}},
    {"gb_s",
     KeyType::number,
     "GB/s each way, for a link from a socket to a host bridge, a memory, another socket or a GPU (NVLink-C2C)",
     {0.1, 1e5}},
});
constexpr input::KeyTable kLinkKeys(kLinkKeysRows);

using DeviceIds = std::map<std::string, DeviceId>;

// A GPU stripes its traffic over all NVSwitches, so they act as one and their names lead to one device.
DeviceIds add_devices(NodeSpec& spec, const input::Object& node, const input::Object& catalogue) {
  const std::vector<input::Object> entries = node.objects("devices");
  if (entries.size() > kMostDevices) node.fail("devices", fmt::format("a node has at most {} devices", kMostDevices));
  DeviceIds ids;
  std::optional<DeviceId> nvswitch;
  for (const input::Object& entry : entries) {
    entry.allow_only(kDeviceKeys.names());
    Device device = {entry.text("name"), entry.choice<DeviceKind>("kind", kDeviceKindNames)};
    if (ids.contains(device.name)) entry.fail("name", fmt::format("'{}' is used twice", input::printable(device.name)));
    if (device.kind == DeviceKind::gpu) {
      device.gpu = read_gpu(gpu_entry(entry.has("gpu") || !node.has("gpu") ? entry : node, catalogue));
    } else if (entry.has("gpu")) {
      entry.fail("gpu", "only a device of kind 'gpu' has this");
    }
    if (device.kind == DeviceKind::nic) {
      const bool is_own = entry.has("gbps") || !node.has("nic_gbps");
      const double gbps = is_own ? kDeviceKeys.number(entry, "gbps") : short_form_key_table().number(node, "nic_gbps");
      device.port_rate = sim::gigabits_per_second(gbps);
    } else if (entry.has("gbps")) {
      entry.fail("gbps", "only a device of kind 'nic' has this");
    }
    const bool is_nvswitch = device.kind == DeviceKind::nvswitch;
    ids[device.name] = is_nvswitch && nvswitch ? *nvswitch : spec.add(device);
    if (is_nvswitch) nvswitch = ids[device.name];
  }
  return ids;
}

DeviceId read_end(const input::Object& entry, std::string_view key, const DeviceIds& ids) {
  input::Names names;
  for (const auto& [name, id] : ids) names.push_back(name);
  return ids.at(std::string(names[entry.index_in(key, names)]));
}

Link read_link(const input::Object& entry, const NodeSpec& spec, const DeviceIds& ids) {
  input::Names keys = pcie_keys();
  for (const std::string_view key : kLinkKeys.names()) keys.push_back(key);
  entry.allow_only(keys);
  Link link = {read_end(entry, "from", ids), read_end(entry, "to", ids)};
  if (link.a == link.b) entry.fail("to", "a link must join two different devices, and all NVSwitches count as one");
  if (spec.devices[link.a].kind > spec.devices[link.b].kind) std::swap(link.a, link.b);
  const DeviceKind a = spec.devices[link.a].kind;
  const DeviceKind b = spec.devices[link.b].kind;
  if (entry.has("pcie") + entry.has("nvlinks") + entry.has("gb_s") != 1) {
    entry.fail("to", "a link needs exactly one of 'pcie', 'nvlinks' and 'gb_s'");
  }

  if (entry.has("nvlinks")) {
    if (a != DeviceKind::gpu || (b != DeviceKind::gpu && b != DeviceKind::nvswitch))
      entry.fail("nvlinks", "NVLink joins a GPU to a GPU or an NVSwitch");
    link.kind = LinkKind::nvlink;
    link.nvlinks = kLinkKeys.count(entry, "nvlinks");
    link.rate = spec.devices[link.a].gpu.nvlink_rate * link.nvlinks;
  } else if (entry.has("pcie")) {
    const auto has_slots = [](DeviceKind kind) {
      return kind == DeviceKind::pcie_switch || kind == DeviceKind::host_bridge;
    };
    const auto is_card = [](DeviceKind kind) { return kind == DeviceKind::gpu || kind == DeviceKind::nic; };
    if (!(has_slots(a) && (has_slots(b) || is_card(b))) && !(is_card(a) && has_slots(b))) {
      entry.fail("pcie", "PCIe joins a GPU, NIC or PCIe switch to a PCIe switch or a host bridge");
    }
    link.pcie = read_pcie(entry);
    link.rate = line_rate(link.pcie);
  } else {
    const std::map<std::pair<DeviceKind, DeviceKind>, LinkKind> kinds = {
        {{DeviceKind::gpu, DeviceKind::socket}, LinkKind::c2c},
        {{DeviceKind::host_bridge, DeviceKind::socket}, LinkKind::host_bridge},
        {{DeviceKind::socket, DeviceKind::socket}, LinkKind::socket},
        {{DeviceKind::socket, DeviceKind::memory}, LinkKind::memory}};
    if (!kinds.contains({a, b}))
      entry.fail("gb_s", "a plain rate joins a socket to a host bridge, memory, socket or GPU");
    link.kind = kinds.at({a, b});
    link.rate = sim::gigabytes_per_second(kLinkKeys.number(entry, "gb_s"));
  }
  return link;
}

bool says_its_kind(const input::Object& link) { return link.has("pcie") || link.has("nvlinks") || link.has("gb_s"); }

// A default that nothing takes would be silently ignored.
void refuse_unused_defaults(const input::Object& node) {
  const auto any_lacks = [&](std::string_view kind, std::string_view key) {
    return std::ranges::any_of(node.objects("devices"), [&](const input::Object& entry) {
      return entry.text("kind") == kind && !entry.has(key);
    });
  };
  if (node.has("gpu") && !any_lacks("gpu", "gpu")) node.fail("gpu", "every GPU among the devices names its own model");
  if (node.has("nic_gbps") && !any_lacks("nic", "gbps"))
    node.fail("nic_gbps", "no NIC among the devices lacks its own 'gbps'");
  if (node.has("pcie") && std::ranges::all_of(node.objects("links"), says_its_kind))
    node.fail("pcie", "every link has its own 'pcie', 'nvlinks' or 'gb_s'");
}

}  // namespace

input::Names long_form_keys() {
  input::Names keys = kLongFormKeys.names();
  keys.insert(keys.end(), {"gpu", "nic_gbps", "pcie"});
  return keys;
}

NodeSpec read_long_form(const input::Object& node, const input::Object& catalogue) {
  NodeSpec spec;
  const DeviceIds ids = add_devices(spec, node, catalogue);
  std::map<std::pair<DeviceId, DeviceId>, std::size_t> joined;
  std::vector<int> nvlinks_used(spec.devices.size());
  for (const input::Object& entry : node.objects("links")) {
    const bool is_own = says_its_kind(entry) || !node.has("pcie");
    const Link link =
        read_link(is_own ? entry : entry.with_text("pcie", node.text("pcie"), node.where("pcie")), spec, ids);
    for (const DeviceId end : {link.a, link.b}) {
      const Device& device = spec.devices[end];
      if (device.kind != DeviceKind::gpu || (nvlinks_used[end] += link.nvlinks) <= device.gpu.nvlinks) continue;
      entry.fail("nvlinks", fmt::format("this gives '{}' {} NVLinks, but it has {}", input::printable(device.name),
                                        nvlinks_used[end], device.gpu.nvlinks));
    }
    const auto [known, is_new] = joined.try_emplace(std::minmax(link.a, link.b), spec.links.size());
    if (is_new) {
      spec.links.push_back(link);
    } else if (spec.devices[link.b].kind == DeviceKind::nvswitch) {
      Link& bundle = spec.links[known->second];
      bundle.nvlinks += link.nvlinks;
      bundle.rate = bundle.rate + link.rate;
    } else {
      entry.fail("to", "these two devices are already linked; one link carries both directions");
    }
  }
  refuse_unused_defaults(node);
  return spec;
}

input::KeyTable long_form_key_table() { return kLongFormKeys; }

input::KeyTable device_key_table() { return kDeviceKeys; }

input::KeyTable link_key_table() { return kLinkKeys; }

}  // namespace hopcast::topology
