#include "hopcast/topology/import/node_writer.hpp"

#include <cmath>
#include <set>

#include <fmt/format.h>

namespace hopcast::topology {
namespace {

using Json = nlohmann::ordered_json;

// The commonest value moves up to the node, where one --set changes it.
void hoist(Json& node, Json& entries, const char* key, const char* node_key) {
  std::vector<Json> values;
  for (const Json& entry : entries) {
    if (entry.contains(key)) values.push_back(entry[key]);
  }
  if (values.empty()) return;
  node[node_key] = commonest_of(values);
  for (Json& entry : entries) {
    if (entry.contains(key) && entry[key] == node[node_key]) entry.erase(key);
  }
}

class NodeWriter {
 public:
  NodeWriter(const NodeSurvey& node, const Usual& usual, const std::vector<Json>& models)
      : node_(node), usual_(usual), names_(node.parts.size()) {
    name_parts(DeviceKind::gpu, "gpu");
    for (std::size_t gpu = 0; gpu < models.size(); ++gpu) devices_[gpu]["gpu"] = models[gpu];
    name_parts(DeviceKind::nic, "nic");
    name_parts(DeviceKind::pcie_switch, "switch");
    name_parts(DeviceKind::host_bridge, "bridge");
    add_sockets();
    for (std::size_t index = 0; index < node.parts.size(); ++index) add_uplink(index);
    add_nvlinks();
  }

  void write_to(Json& file) {
    hoist(file, devices_, "gpu", "gpu");
    hoist(file, devices_, "gbps", "nic_gbps");
    hoist(file, links_, "pcie", "pcie");
    file["devices"] = devices_;
    file["links"] = links_;
  }

 private:
  std::string add_device(DeviceKind kind, const std::string& prefix) {
    std::string name = prefix + (kind == DeviceKind::nvswitch ? "" : std::to_string(counts_[kind]++));
    devices_.push_back({{"name", name}, {"kind", kDeviceKindNames[static_cast<int>(kind)]}});
    return name;
  }

  Json& add_link(const std::string& from, const std::string& to) {
    links_.push_back({{"from", from}, {"to", to}});
    return links_.back();
  }

  double usual_rate(const char* key) const { return usual_.machine.number(key, {0.1, 1e5}); }

  void name_parts(DeviceKind kind, const char* prefix) {
    for (const int index : node_.all(kind)) {
      const Part& part = node_.parts[index];
      names_[index] = add_device(kind, prefix);
      if (kind == DeviceKind::nic) devices_.back()["gbps"] = part.gbps;
      const std::string known_as = part.name + (part.name.empty() || part.bus_id.empty() ? "" : " ") + part.bus_id;
      if (!known_as.empty()) devices_.back()["description"] = input::printable(known_as);
    }
  }

  void add_sockets() {
    std::map<int, std::set<int>> numas;  // by socket
    for (const Part& part : node_.parts) {
      if (part.numa >= 0) numas[node_.socket_of_numa.at(part.numa)].insert(part.numa);
    }
    for (const auto& [socket, own] : numas) {
      const std::string name = add_device(DeviceKind::socket, "cpu");
      devices_.back()["description"] = fmt::format("NUMA {}", fmt::join(own, ", "));
      add_link(name, add_device(DeviceKind::memory, "memory"))["gb_s"] =
          std::round(usual_rate("memory_channels") * usual_rate("memory_channel_gb_s") * 10) / 10;
      for (const auto& [number, other] : sockets_) add_link(other, name)["gb_s"] = usual_rate("socket_link_gb_s");
      sockets_[socket] = name;
    }
  }

  // Where a NUMA node shows a single host bridge, that stands for the whole CPU, whose root ports do not share a limit.
  double bridge_rate(int index) const {
    const auto is_beside = [&](const Part& part) { return part.parent < 0 && part.numa == node_.parts[index].numa; };
    const bool is_whole_cpu = std::ranges::count_if(node_.parts, is_beside) == 1;
    return usual_rate("host_bridge_gb_s") * (is_whole_cpu ? std::ranges::count(node_.parts, index, &Part::parent) : 1);
  }

  void add_uplink(std::size_t index) {
    const Part& part = node_.parts[index];
    const auto socket = [&] { return sockets_.at(node_.socket_of_numa.at(part.numa)); };
    if (part.kind == DeviceKind::host_bridge) {
      add_link(names_[index], socket())["gb_s"] = bridge_rate(static_cast<int>(index));
      return;
    }
    if (part.kind == DeviceKind::gpu && usual_.gpu.c2c_rate > sim::Bandwidth()) {
      add_link(names_[index], socket())["gb_s"] = usual_.gpu.c2c_rate.gigabytes_per_second();
      return;
    }
    const std::string parent = part.parent >= 0 ? names_[part.parent] : add_device(DeviceKind::host_bridge, "bridge");
    if (part.parent < 0) add_link(parent, socket())["gb_s"] = usual_rate("host_bridge_gb_s");
    const Uplink& uplink = part.uplink;
    Json& link = add_link(names_[index], parent);
    link["pcie"] = to_string(Pcie{uplink.generation, uplink.lanes});
    if (uplink.max_payload > 0) link["pcie_mps"] = uplink.max_payload;
    if (uplink.max_read_request > 0) link["pcie_mrrs"] = uplink.max_read_request;
    if (uplink.tags > 0) link["pcie_tags"] = uplink.tags;
    if (uplink.ecrc) link["pcie_ecrc"] = true;
    // The RCB says where a reply may be split, whereas pcie_rcb says that every one is. The default is fitted.
    if (uplink.completion_boundary > 0) link["description"] = fmt::format("RCB {}", uplink.completion_boundary);
  }

  void add_nvlinks() {
    const auto gpu = [](int number) { return fmt::format("gpu{}", number); };
    for (const auto& [pair, count] : node_.nvlinks->pairs)
      add_link(gpu(pair.first), gpu(pair.second))["nvlinks"] = count;
    if (!node_.nvlinks->to_switch.empty()) add_device(DeviceKind::nvswitch, "nvswitch");
    for (const auto& [number, count] : node_.nvlinks->to_switch) add_link(gpu(number), "nvswitch")["nvlinks"] = count;
  }

  const NodeSurvey& node_;
  const Usual& usual_;
  std::vector<std::string> names_;  // by part
  std::map<int, std::string> sockets_;
  std::map<DeviceKind, int> counts_;
  Json devices_ = Json::array();
  Json links_ = Json::array();
};

// A cluster file has one switch for P2P over PCIe, and one for NVLink.
void add_p2p(Json& file, const NodeSurvey& node, const Usual& usual, std::vector<std::string>& notes) {
  std::array<std::set<bool>, 2> states;  // over PCIe, and over NVLink
  for (const auto& [pair, works] : node.peer_access) states.at(node.nvlinks->joins(pair) ? 1 : 0).insert(works);
  const bool over_nvlink = states[1].empty() || states[1].contains(true);
  const bool over_pcie = states[0].empty() ? over_nvlink && usual.machine.flag("p2p", true) : states[0].contains(true);
  file["p2p"] = over_pcie;
  if (over_pcie != over_nvlink && *node.nvlinks != Nvlinks{.may_be_switched = node.nvlinks->may_be_switched})
    file["nvlink_p2p"] = over_nvlink;
  const std::size_t gpus = node.count(DeviceKind::gpu);
  const bool all_on_nvlink =
      node.nvlinks->to_switch.size() == gpus || node.nvlinks->pairs.size() == gpus * (gpus - 1) / 2;
  if (node.peer_access.empty() && !all_on_nvlink && usual.is_known) {
    notes.push_back(fmt::format("P2P over PCIe {}, as usual for this GPU (p2p); nvidia-smi topo -p2p r would show it.",
                                over_pcie ? "works" : "is off"));
  }
  if (states[0].size() > 1 || states[1].size() > 1)
    notes.emplace_back("P2P works between all GPUs, though the file shows it for only some pairs (p2p).");
}

}  // namespace

Json long_form_of(const NodeSurvey& node, const Usual& usual, const std::vector<Json>& models,
                  std::vector<std::string>& notes) {
  const auto vendor = usual.machine.choice<CpuVendor>("cpu_vendor", kCpuVendorNames, CpuVendor::intel);
  std::vector<Network> networks;
  for (const int nic : node.all(DeviceKind::nic)) networks.push_back(node.parts[nic].network);
  Json file = {{"cpu_vendor", name_of(node.cpu_vendor.value_or(vendor))}};
  add_p2p(file, node, usual, notes);
  file["gpudirect"] = node.gpudirect.value_or(usual.machine.flag("gpudirect", true));
  file["acs"] = node.acs.value_or(false);
  const Network network = node.on_sockets ? Network::tcp : commonest_of(networks);
  if (!networks.empty()) file["network"] = name_of(network);
  NodeWriter(node, usual, models).write_to(file);
  if (!usual.is_known) return file;

  if (!node.acs && node.count(DeviceKind::pcie_switch) > 0)
    notes.emplace_back("ACS is off (acs); sudo lspci -vv would show it.");
  if (!networks.empty() && network == Network::infiniband && node.format == Format::path_matrix)
    notes.emplace_back("The NICs are InfiniBand, not RoCE (network).");
  if (!networks.empty() && network != Network::tcp && !node.gpudirect)
    notes.push_back(fmt::format("GPUDirect RDMA {} (gpudirect).", file["gpudirect"] == true ? "works" : "is off"));
  if (!node.cpu_vendor) notes.push_back(fmt::format("The CPU is {} (cpu_vendor).", name_of(vendor)));
  notes.emplace_back("Host memory, bridges and socket links are as fast as usual for this PCIe generation.");
  return file;
}

}  // namespace hopcast::topology
