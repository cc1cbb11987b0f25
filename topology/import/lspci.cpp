// What `lspci -vv` prints, with or without -D and -n or -nn.
#include <regex>

#include <fmt/format.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

struct PciFunction {
  Part part;
  int pci_class = -1;
  int secondary_bus = -1;     // of a bridge
  std::optional<bool> upper;  // whether it is a switch's upstream port
  std::optional<bool> redirects;
  std::string section;  // the register that the current line belongs to

  std::string bus() const { return part.bus_id.substr(0, part.bus_id.rfind(':')); }
  bool is_virtual() const { return part.product.find("Virtual Function") != std::string::npos; }
};

// Without -n, lspci gives names in place of numbers.
PciFunction function_named(const std::string& bus_id, const std::string& kind, const std::string& text) {
  constexpr std::array<std::pair<const char*, int>, 8> kClasses = {{{"Ethernet controller", 0x0200},
                                                                    {"Infiniband controller", 0x0207},
                                                                    {"Fabric controller", 0x0208},
                                                                    {"VGA compatible", 0x0300},
                                                                    {"3D controller", 0x0302},
                                                                    {"Display controller", 0x0380},
                                                                    {"PCI bridge", 0x0604},
                                                                    {"Processing accelerators", 0x1200}}};
  constexpr std::array<std::pair<const char*, const char*>, 7> kVendors = {{{"NVIDIA", "10de:"},
                                                                            {"Mellanox", "15b3:"},
                                                                            {"AMD/ATI", "1002:"},
                                                                            {"[AMD]", "1022:"},
                                                                            {"Intel", "8086:"},
                                                                            {"Cray", "17db:"},
                                                                            {"Elastic Fabric Adapter", "1d0f:efa"}}};
  static const std::regex ids(R"((?:^|\[)([0-9a-f]{4}:[0-9a-f]{4})\b|Device ([0-9a-f]{4})\b)");
  PciFunction function = {{.bus_id = plain_bus_id(bus_id), .pci_id = "?"}};
  if (kind.size() == 4) function.pci_class = leading_number(kind, 16);
  for (const auto& [name, number] : kClasses) {
    if (kind.starts_with(name)) function.pci_class = number;
  }
  Part& part = function.part;
  for (const auto& [name, number] : kVendors) {
    if (text.find(name) != std::string::npos) part.pci_id = number;
  }
  std::smatch id;
  if (std::regex_search(text, id, ids)) part.pci_id = id[1].matched ? id.str(1) : part.pci_id + id.str(2);
  if (id.empty() || !(id[2].matched || id.position() == 0))
    part.product = text.substr(0, std::min(text.find(" (rev"), id.empty() ? text.size() : id.position() - 1));
  return function;
}

std::string_view text_after(std::string_view line, std::string_view key) {
  const std::size_t at = line.find(key);
  return at == std::string_view::npos ? "" : line.substr(at + key.size());
}

void read_field(PciFunction& function, const Paste& paste, std::size_t at) {
  const std::string line = fmt::format("{}", fmt::join(split_words(paste.lines[at]), " "));
  const std::string first = line.substr(0, line.find(' '));
  if (first.ends_with(':')) function.section = first;
  const auto has = [&](std::string_view word) { return line.find(word) != std::string::npos; };
  // A number at the very end of a cut file may have lost digits.
  const auto number = [&](std::string_view key, int base = 10) {
    const std::string_view rest = text_after(line, key);
    if (paste.is_open_end(at) && has(key) && rest.find_first_of(" ,") == std::string_view::npos && rest != "16")
      paste.fail(at, "the file is cut short within this line");
    return leading_number(rest, base);
  };
  const auto set = [&](int& setting, std::string_view key) { setting = has(key) ? std::max(0, number(key)) : setting; };
  const std::string_view speed = text_after(line, "Speed ");
  const int generation = generation_at(input::parse_number(speed.substr(0, speed.find("GT/s"))).value_or(0));
  Uplink& link = function.part.uplink;

  if (line.starts_with("NUMA node:")) function.part.numa = number("node: ");
  if (first == "Bus:") function.secondary_bus = number("secondary=", 16);
  if (first == "Capabilities:" && has("] Express")) function.upper = has("Upstream Port");
  if (first == "LnkCap:") link.best_generation = generation;
  if (first == "LnkCap:") set(link.best_lanes, "Width x");
  if (first == "LnkSta:") link.generation = generation;
  if (first == "LnkSta:") set(link.lanes, "Width x");
  if (first == "LnkCtl:") set(link.completion_boundary, "RCB ");
  if (first == "ACSCtl:") function.redirects = has("ReqRedir+") || has("CmpltRedir+");
  if (has("ECRCGenEn+")) link.ecrc = true;
  // DevCap has some of the same words, for what the device could be set to.
  if (function.section == "DevCtl:") {
    set(link.max_payload, "MaxPayload ");
    set(link.max_read_request, "MaxReadReq ");
    // A tag has 5 bits, or 8 if it is extended. Of 10-bit tags, the first 256 are not used.
    if (has("ExtTag-")) link.tags = 32;
  }
  if (function.section == "DevCtl2:" && has("10BitTagReq+")) link.tags = 768;
  if (function.section == "DevCtl2:" && has("10BitTagReq-") && link.tags == 0) link.tags = 256;
}

std::vector<PciFunction> functions_in(const Paste& paste) {
  constexpr std::size_t kMostFunctions = 1 << 14;
  static const std::regex title(R"(^((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])\s+([^:]+):\s+(.*))");
  std::vector<PciFunction> functions;
  for (std::size_t at = 0; at < paste.lines.size(); ++at) {
    const std::string& line = paste.lines[at];
    std::smatch words;
    if (line.empty() || line.size() > kLongestRecord) continue;
    if (line.find('.') < 16 && std::regex_match(line, words, title)) {
      if (functions.size() == kMostFunctions) paste.fail(at, fmt::format("the limit is {} devices", kMostFunctions));
      functions.push_back(function_named(words[1], words[2], words[3]));
    } else if (!functions.empty()) {
      read_field(functions.back(), paste, at);
    }
  }
  return functions;
}

// A link is as capable as the lesser of its ends.
Part part_beneath(const PciFunction& function, const PciFunction* port, DeviceKind kind) {
  Part part = function.part;
  part.kind = kind;
  part.numa = std::max(part.numa, 0);
  Uplink& link = part.uplink;
  if (port != nullptr && port->part.uplink.best_lanes > 0 && port->part.uplink.best_generation > 0) {
    link.best_generation = std::min(link.best_generation, port->part.uplink.best_generation);
    link.best_lanes = std::min(link.best_lanes, port->part.uplink.best_lanes);
  }
  if (kind == DeviceKind::pcie_switch) link.max_read_request = link.tags = 0;
  return part;
}

// Adds the bridges above a card, and returns the card.
Part with_bridges(NodeSurvey& node, const PciFunction& card, DeviceKind kind,
                  const std::map<std::string, const PciFunction*>& bridge_to) {
  std::vector<const PciFunction*> chain;
  for (auto above = bridge_to.find(card.bus()); above != bridge_to.end(); above = bridge_to.find(chain[0]->bus())) {
    if (std::ranges::count(chain, above->second) > 0)
      throw input::Error(node.source, fmt::format("the bridge {} is beneath itself", above->second->part.bus_id));
    chain.insert(chain.begin(), above->second);
  }
  // In a virtual machine cards sit on the root bus, which says nothing of the real bridges.
  int parent =
      chain.empty() ? -1 : node.bridge({DeviceKind::host_bridge, -1, std::max(card.part.numa, 0), chain[0]->bus()}, -1);
  for (std::size_t level = 0; level < chain.size(); ++level) {
    const PciFunction* port = level > 0 ? chain[level - 1] : nullptr;
    if (chain[level]->upper.value_or(level % 2 == 1)) {
      parent = node.bridge(part_beneath(*chain[level], port, DeviceKind::pcie_switch), parent);
    } else if (chain[level]->redirects) {
      // At a root port the traffic has already reached the host bridge.
      node.acs = node.acs.value_or(false) || (level > 0 && *chain[level]->redirects);
    }
  }
  if (!chain.empty() && chain[0]->part.pci_id.starts_with("8086")) node.cpu_vendor = CpuVendor::intel;
  if (!chain.empty() && chain[0]->part.pci_id.starts_with("1022")) node.cpu_vendor = CpuVendor::amd;
  Part part = part_beneath(card, chain.empty() ? nullptr : chain.back(), kind);
  part.parent = parent;
  part.network = network_of_card(card.pci_class, part.pci_id);
  return part;
}

}  // namespace

void read_lspci(Survey& survey, const Paste& paste) {
  const std::vector<PciFunction> functions = functions_in(paste);
  if (functions.empty()) return;
  std::map<std::string, const PciFunction*> bridge_to;
  std::map<std::string, int> seen;
  for (const PciFunction& function : functions) {
    const std::string& id = function.part.bus_id;
    if (++seen[id] > 1) throw input::Error(paste.source, id + " is listed twice; give the output of one machine");
    if (function.secondary_bus > 0)
      bridge_to[fmt::format("{}:{:02x}", id.substr(0, id.find(':')), function.secondary_bus)] = &function;
  }
  const bool has_real_nic = std::ranges::any_of(functions, [](const PciFunction& function) {
    return function.part.pci_id.starts_with("15b3") && is_network_class(function.pci_class) && !function.is_virtual();
  });
  NodeSurvey node = {paste.source, Format::lspci};
  int idle = 0;
  int unread = 0;
  for (const PciFunction& function : functions) {
    const bool is_gpu = is_gpu_class(function.pci_class, function.part.pci_id);
    if (!is_gpu && (!is_network_class(function.pci_class) || (has_real_nic && function.is_virtual()))) continue;
    Part part = with_bridges(node, function, is_gpu ? DeviceKind::gpu : DeviceKind::nic, bridge_to);
    Uplink& link = part.uplink;
    if (is_gpu && link.lanes == 0) ++unread;
    if (is_gpu && link.generation <= kIdleGeneration && link.generation < link.best_generation) {
      if (link.generation > 0) ++idle;
      link.generation = link.best_generation;
    }
    node.add(part);
  }
  if (idle > 0) {
    survey.assumptions.push_back(
        fmt::format("{} GPUs' links show gen1 or gen2, as idle ones do; under load they run at full speed.", idle));
  }
  if (unread > 0) {
    survey.warnings.push_back(
        fmt::format("{}: {} GPUs have no LnkSta line; the file is cut short, or lspci -vv was not run as root",
                    paste.source, unread));
  }
  survey.nodes.push_back(node);
}

}  // namespace hopcast::topology
