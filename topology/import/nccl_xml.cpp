// The XML of NCCL and RCCL: a dump (NCCL_TOPO_DUMP_FILE), or a cloud's hint file, which has only the PCIe tree.
// Its meaning is that of NCCL's src/graph/xml.cc and topo.cc.
#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

std::string hex_digits(pugi::xml_node element, const char* name) {
  const std::string text = element.attribute(name).value();
  return text.starts_with("0x") ? text.substr(2, 4) : "";
}

class NcclReader {
 public:
  NcclReader(Survey& survey, const XmlPaste& xml) : survey_(survey), xml_(xml) {}

  NodeSurvey read(pugi::xml_node system) {
    const std::string_view host = system.child("cpu").attribute("host_hash").value();
    for (const pugi::xml_node cpu : system.children("cpu")) {
      // The dump of an NVLink domain holds all its hosts.
      if (cpu.attribute("host_hash").value() == host) {
        read_cpu(cpu);
      } else {
        note("It holds several hosts; all are taken to be like the first.");
      }
    }
    add_bare_interface();
    if (!gpus_.empty()) read_nvlinks();
    return node_;
  }

 private:
  void note(const std::string& text) {
    if (std::ranges::count(survey_.assumptions, text) == 0) survey_.assumptions.push_back(text);
  }

  void read_cpu(pugi::xml_node cpu) {
    numa_ = static_cast<int>(std::max(0.0, xml_.number(cpu, "numaid", {-1, 4096}, 0)));
    const std::string_view vendor = cpu.attribute("vendor").value();
    if (vendor == "GenuineIntel") node_.cpu_vendor = CpuVendor::intel;
    if (vendor == "AuthenticAMD") node_.cpu_vendor = CpuVendor::amd;
    if (cpu.attribute("arch").value() == std::string_view("arm64")) node_.cpu_vendor = CpuVendor::arm;
    for (const pugi::xml_node pci : cpu.children("pci")) read_pci(pci, -1, 0);
    for (const pugi::xml_node nic : cpu.children("nic")) {
      for (const pugi::xml_node net : nic.children("net")) bare_.emplace_back(net, numa_);
    }
  }

  // NCCL records the most that the link's two ends can do, so an idle link does not mislead. Linux gives a width
  // of 255 for one that it does not know.
  Uplink read_uplink(pugi::xml_node pci) const {
    const std::string_view speed = pci.attribute("link_speed").value();
    return {generation_at(input::parse_number(speed.substr(0, speed.find("GT/s"))).value_or(0)),
            static_cast<int>(xml_.number(pci, "link_width", {0, 255}, 0)) % 255};
  }

  void read_pci(pugi::xml_node pci, int parent, int depth) {
    xml_.check_depth(pci, depth);
    const int pci_class = leading_number(hex_digits(pci, "class"), 16);
    Part part = {DeviceKind::pcie_switch, parent, numa_, plain_bus_id(pci.attribute("busid").value())};
    if (!hex_digits(pci, "vendor").empty()) part.pci_id = hex_digits(pci, "vendor") + ":" + hex_digits(pci, "device");
    part.uplink = read_uplink(pci);
    part.network = network_of_card(pci_class, part.pci_id);
    if (const pugi::xml_node gpu = pci.child("gpu"); gpu || is_gpu_class(pci_class, part.pci_id)) {
      part.kind = DeviceKind::gpu;
      const int index = node_.add(part);
      if (gpu) gpus_[index] = gpu;
      if (gpu.attribute("gdr").value() == std::string_view("0")) node_.gpudirect = false;
    } else if (pci.child("nic").child("net")) {
      for (const pugi::xml_node net : pci.child("nic").children("net")) add_port(part, net);
    } else if (is_network_class(pci_class) || (pci_class < 0 && !pci.child("pci") && parent >= 0)) {
      if (pci_class < 0) note("PCI devices without a class are taken to be NICs.");
      if (pci_class < 0) part.network = Network::infiniband;
      part.kind = DeviceKind::nic;
      node_.add(part);
    } else {
      const int index = node_.add(part);
      for (const pugi::xml_node child : pci.children("pci")) read_pci(child, index, depth + 1);
    }
  }

  // RDMA ports are numbered from 1, and a socket's is 0.
  static bool is_rdma(pugi::xml_node net) {
    return net.attribute("port").as_int() > 0 || net.attribute("gdr").as_bool();
  }

  void add_port(Part part, pugi::xml_node net) {
    part.kind = DeviceKind::nic;
    part.name = net.attribute("name").value();
    part.gbps = std::max(0.0, xml_.number(net, "speed", {-1, 1e8}, 0) / 1000);
    if (is_rdma(net)) {
      if (part.network == Network::tcp) part.network = Network::infiniband;
      has_rdma_ = true;
      has_gdr_ = has_gdr_ || net.attribute("gdr").as_bool(true);
    }
    has_ports_ = true;
    node_.add(part);
  }

  // Interfaces with no PCI device are tunnels and containers' ends, unless there is nothing else.
  void add_bare_interface() {
    const bool is_alone = node_.count(DeviceKind::nic) == 0;
    int virtual_count = 0;
    for (const auto& [net, numa] : bare_) {
      if (is_rdma(net) || (is_alone && net == bare_[0].first)) {
        add_port({.numa = numa}, net);
      } else {
        ++virtual_count;
      }
    }
    if (virtual_count > 0)
      note(fmt::format("{} interfaces with no PCI device are taken to be virtual.", virtual_count));
    node_.on_sockets = has_ports_ && !has_rdma_;
    if (has_rdma_) node_.gpudirect = node_.gpudirect.value_or(true) && has_gdr_;
  }

  void read_nvlinks() {
    constexpr int kNvswitchClass = 0x0680;
    const std::vector<int> order = node_.all(DeviceKind::gpu);
    std::map<std::string, int> numbers;
    for (int number = 0; number < std::ssize(order); ++number) numbers[node_.parts[order[number]].bus_id] = number;
    Nvlinks& links = node_.nvlinks.emplace();
    for (const auto& [index, gpu] : gpus_) {
      const int from = numbers[node_.parts[index].bus_id];
      for (const pugi::xml_node link : gpu.children()) {
        if (link.name() != std::string_view("nvlink") && link.name() != std::string_view("xgmi")) continue;
        const int count = static_cast<int>(xml_.number(link, "count", {0, 256}, 1));
        const auto to = numbers.find(plain_bus_id(link.attribute("target").value()));
        if (count == 0) continue;
        if (to != numbers.end() && to->second != from) {
          links.pairs[std::minmax(from, to->second)] = count;
        } else if (link.attribute("tclass").value() == std::string_view("0x068001")) {
          note("NVLinks to the CPU are not modelled; the GPUs reach it over PCIe.");
        } else if (leading_number(hex_digits(link, "tclass"), 16) == kNvswitchClass) {
          links.to_switch[from] = std::min(links.to_switch[from] + count, 1024);
        }
      }
    }
  }

  Survey& survey_;
  const XmlPaste& xml_;
  NodeSurvey node_ = {xml_.paste.source, Format::nccl};
  std::map<int, pugi::xml_node> gpus_;                // by part
  std::vector<std::pair<pugi::xml_node, int>> bare_;  // with their NUMA nodes
  int numa_ = 0;
  bool has_ports_ = false;
  bool has_rdma_ = false;
  bool has_gdr_ = false;
};

}  // namespace

void read_nccl_xml(Survey& survey, const XmlPaste& xml, pugi::xml_node system) {
  survey.nodes.push_back(NcclReader(survey, xml).read(system));
}

}  // namespace hopcast::topology
