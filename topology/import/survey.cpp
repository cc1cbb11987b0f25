#include "hopcast/topology/import/survey.hpp"

#include <boost/algorithm/string/case_conv.hpp>
#include <fmt/core.h>

namespace hopcast::topology {

int NodeSurvey::add(Part part) {
  constexpr std::size_t kMostParts = 4096;
  if (parts.size() == kMostParts) throw input::Error(source, fmt::format("it has over {} devices", kMostParts));
  parts.push_back(std::move(part));
  return static_cast<int>(parts.size()) - 1;
}

int NodeSurvey::bridge(Part part, int parent) {
  const auto known = std::ranges::find_if(parts, [&](const Part& other) {
    return other.kind == part.kind && other.bus_id == part.bus_id && other.parent == parent;
  });
  part.parent = parent;
  return known != parts.end() ? static_cast<int>(known - parts.begin()) : add(std::move(part));
}

std::vector<int> NodeSurvey::all(DeviceKind kind) const {
  std::vector<int> found;
  for (int index = 0; index < std::ssize(parts); ++index) {
    if (parts[index].kind == kind) found.push_back(index);
  }
  std::ranges::stable_sort(found, [&](int a, int b) { return parts[a].bus_id < parts[b].bus_id; });
  return found;
}

void spread_nics(NodeSurvey& node, std::vector<Part> nics, bool on_switches) {
  const std::vector<int> gpus = node.all(DeviceKind::gpu);
  for (std::size_t index = 0; index < nics.size(); ++index) {
    const int served = gpus[index * gpus.size() / nics.size()];
    const Part gpu = node.parts[served];
    const bool has_switch = gpu.parent >= 0 && node.parts[gpu.parent].kind == DeviceKind::pcie_switch;
    const int parent = has_switch    ? gpu.parent
                       : on_switches ? node.add({DeviceKind::pcie_switch, gpu.parent, gpu.numa})
                                     : -1;
    if (parent >= 0) node.parts[served].parent = parent;
    nics[index].parent = parent;
    nics[index].numa = gpu.numa;
    node.add(nics[index]);
  }
}

std::string plain_bus_id(std::string id) {
  constexpr std::size_t kLength = 12;
  boost::to_lower(id);
  if (std::ranges::count(id, ':') == 1) id.insert(0, "0000:");
  return id.size() > kLength ? id.substr(std::min(id.find_first_not_of('0'), id.size() - kLength)) : id;
}

int generation_at(double gigatransfers) {
  const auto* found = std::ranges::find(kGigatransfers, gigatransfers);
  return found == kGigatransfers.end() ? 0 : static_cast<int>(found - kGigatransfers.begin()) + 1;
}

// The classes and vendors are those of the PCI ID Repository (pci-ids.ucw.cz).
bool is_gpu_class(int pci_class, const std::string& pci_id) {
  if (pci_id.starts_with("1002")) return pci_class == 0x0380 || pci_class == 0x1200;
  return (pci_id.empty() || pci_id.starts_with("10de")) && pci_class >> 8 == 0x03;
}

Network network_of_card(int pci_class, const std::string& pci_id) {
  if (pci_id.starts_with("1d0f:efa")) return Network::efa;
  if (pci_id.starts_with("17db")) return Network::slingshot;
  if (pci_class == 0x0208) return Network::omnipath;
  if (pci_class == 0x0207) return Network::infiniband;
  return pci_id.starts_with("15b3") ? Network::roce : Network::tcp;
}

}  // namespace hopcast::topology
