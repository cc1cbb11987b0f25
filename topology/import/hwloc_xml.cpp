// What `lstopo machine.xml` writes, in versions 1 to 3 of hwloc's format.
#include <cmath>
#include <regex>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

std::string info_of(pugi::xml_node object, const char* name) {
  return object.find_child_by_attribute("info", "name", name).attribute("value").value();
}

// hwloc gives only GB/s, so gen4 x8 is read as gen3 x16, which is as fast.
// The tolerance is wider for gen6, whose line_rate leaves out the flit's CRC and error correction.
Uplink link_at(double gb_s) {
  for (const int lanes : {16, 8, 4, 2, 1}) {
    for (int generation = 1; generation <= std::ssize(kGigatransfers); ++generation) {
      if (std::abs(gb_s / line_rate({generation, lanes}).gigabytes_per_second() - 1) < (generation < 6 ? 0.005 : 0.06))
        return {generation, lanes};
    }
  }
  return {};
}

class HwlocReader {
 public:
  HwlocReader(Survey& survey, const XmlPaste& xml) : survey_(survey), xml_(xml) {}

  NodeSurvey read(pugi::xml_node root) {
    walk(root, {}, 0);
    for (const char* name : {"distances2", "distances2hetero"}) {
      if (const pugi::xml_node matrix = root.find_child_by_attribute(name, "name", "NVLinkBandwidth"))
        read_nvlinks(matrix);
    }
    if (idle_ > 0)
      survey_.assumptions.push_back(fmt::format("{} GPUs' links show gen1 or gen2, and are taken to be idle.", idle_));
    return node_;
  }

 private:
  struct Position {
    int socket = 0;
    int numa = -1;
    int parent = -1;
    int bridges = 0;  // passed since the host bridge: the root port, then each switch's upper and lower port
  };

  void walk(pugi::xml_node above, const Position& position, int depth) {
    xml_.check_depth(above, depth);
    for (const pugi::xml_node object : above.children("object")) {
      const std::string_view type = object.attribute("type").value();
      Position here = position;
      if (type == "Package" || type == "Socket") here.socket = packages_++;
      const pugi::xml_node numa = type == "NUMANode" ? object : object.find_child_by_attribute("type", "NUMANode");
      if (numa) here.numa = static_cast<int>(xml_.number(numa, "os_index", {0, 4096}, 0));
      if (info_of(object, "CPUVendor") == "GenuineIntel") node_.cpu_vendor = CpuVendor::intel;
      if (info_of(object, "CPUVendor") == "AuthenticAMD") node_.cpu_vendor = CpuVendor::amd;
      if (info_of(object, "Architecture") == "aarch64") node_.cpu_vendor = CpuVendor::arm;
      if (type == "Bridge") pass_bridge(object, here);
      if (type == "PCIDev") {
        read_card(object, here);
      } else {
        walk(object, here, depth + 1);
      }
    }
  }

  Part part_of(pugi::xml_node object, DeviceKind kind, const Position& here) {
    Part part = {kind, here.parent, std::max(0, here.numa), plain_bus_id(object.attribute("pci_busid").value())};
    part.uplink = link_at(xml_.number(object, "pci_link_speed", {0, 1e4}, 0));
    if (packages_ > 0) node_.socket_of_numa[part.numa] = std::max(here.socket, 0);
    return part;
  }

  void pass_bridge(pugi::xml_node object, Position& here) {
    if (std::string_view(object.attribute("bridge_type").value()).starts_with('0')) {
      // Version 1 has the bridges beside the package, within its NUMA node.
      if (object.parent().find_child_by_attribute("type", "Package")) here.socket = packages_ - 1;
      here.parent = -1;
      here.parent = node_.add(part_of(object, DeviceKind::host_bridge, here));
      here.bridges = 0;
    } else if (++here.bridges % 2 == 0) {
      here.parent = node_.add(part_of(object, DeviceKind::pcie_switch, here));
    }
  }

  void read_card(pugi::xml_node object, const Position& here) {
    const std::string type = std::string(object.attribute("pci_type").value()).substr(0, kLongestRecord);
    std::smatch ids;
    if (!std::regex_search(type, ids, pci_type_)) xml_.fail(object, "expected a pci_type such as \"0302 [10de:1db1]\"");
    const int pci_class = leading_number(ids.str(1), 16);
    const bool is_gpu = is_gpu_class(pci_class, ids[2]);
    if (!is_gpu && !is_network_class(pci_class)) return;
    Part part = part_of(object, is_gpu ? DeviceKind::gpu : DeviceKind::nic, here);
    part.pci_id = ids[2];
    part.product = info_of(object, "PCIDevice");
    part.network = network_of_card(pci_class, part.pci_id);
    for (const pugi::xml_node device : object.children("object")) {
      if (!info_of(device, "GPUModel").empty()) part.product = info_of(device, "GPUModel");
      // The RDMA device's name wins over the interface's.
      if (!is_gpu && (part.name.empty() || !info_of(device, "NodeGUID").empty()))
        part.name = device.attribute("name").value();
      if (is_gpu) gpu_of_object_[device.attribute("gp_index").value()] = std::ssize(node_.parts);
    }
    if (is_gpu && part.uplink.generation > 0 && part.uplink.generation <= kIdleGeneration) {
      part.uplink.generation = 0;
      ++idle_;
    }
    if (is_gpu) gpu_of_object_[object.attribute("gp_index").value()] = std::ssize(node_.parts);
    node_.add(part);
  }

  // In MB/s, between GPUs, NVSwitches and CPUs.
  void read_nvlinks(pugi::xml_node matrix) {
    const auto words_in = [&](const char* name) {
      std::string text;
      for (const pugi::xml_node piece : matrix.children(name)) text.append(piece.child_value()).append(" ");
      return split_words(text);
    };
    const std::vector<std::string> objects = words_in("indexes");
    const std::vector<std::string> values = words_in("u64values");
    if (values.size() != objects.size() * objects.size())
      xml_.fail(matrix, fmt::format("the NVLink matrix has {} values for {} devices", values.size(), objects.size()));
    const std::vector<int> order = node_.all(DeviceKind::gpu);
    const auto number_of = [&](const std::string& object) {
      const auto found = gpu_of_object_.find(object.substr(object.find(':') + 1));
      return found == gpu_of_object_.end() ? -1
                                           : static_cast<int>(std::ranges::find(order, found->second) - order.begin());
    };
    Nvlinks& links = node_.nvlinks.emplace();
    for (std::size_t cell = 0; cell < values.size(); ++cell) {
      const std::string& target = objects[cell % objects.size()];
      const double rate = input::parse_number(values[cell]).value_or(-1);
      if (rate < 0) xml_.fail(matrix, fmt::format("'{}' is not a bandwidth", input::printable(values[cell])));
      const int from = rate > 0 ? number_of(objects[cell / objects.size()]) : -1;
      const int to = from < 0 ? -1 : number_of(target);
      if (from < 0 || from == to) continue;
      // hwloc counts 25 GB/s for a link of NVLink 2 to 4, and 50 for NVLink 5, whose GPUs have ids from 2900 on.
      const double each = node_.parts[order[from]].pci_id >= "10de:2900" ? 50e3 : 25e3;
      const int count = static_cast<int>(std::clamp(std::round(rate / each), 1.0, 256.0));
      if (to >= 0) links.pairs[std::minmax(from, to)] = count;
      if (to < 0 && target.starts_with("PCIDev")) links.to_switch[from] += count;
    }
    links.may_be_switched = links.to_switch.empty();
  }

  Survey& survey_;
  const XmlPaste& xml_;
  const std::regex pci_type_ = std::regex(R"(^(\w{4}) \[(\w{4}:\w{4})\])");
  NodeSurvey node_ = {xml_.paste.source, Format::hwloc};
  std::map<std::string, int> gpu_of_object_;  // parts, by gp_index
  int packages_ = 0;
  int idle_ = 0;
};

}  // namespace

void read_hwloc_xml(Survey& survey, const XmlPaste& xml, pugi::xml_node root) {
  survey.nodes.push_back(HwlocReader(survey, xml).read(root));
}

}  // namespace hopcast::topology
