#include <algorithm>
#include <deque>
#include <utility>

#include <fmt/format.h>

#include "hopcast/topology/drawing/drawing.hpp"

namespace hopcast::topology {
namespace {

constexpr std::size_t kWidth = 100;

using Branches = std::vector<std::vector<std::pair<DeviceId, const Link*>>>;  // by device

// Breadth first from all the sockets, so that a device with two ways up is drawn once.
Branches branches_of(const NodeSpec& spec) {
  Branches branches(spec.devices.size());
  std::vector<bool> reached(spec.devices.size());
  std::deque<DeviceId> queue;
  for (DeviceId id = 0; id < std::ssize(spec.devices); ++id) {
    reached[id] = spec.devices[id].kind == DeviceKind::socket;
    if (reached[id]) queue.push_back(id);
  }
  for (; !queue.empty(); queue.pop_front()) {
    for (const Link& link : spec.links) {
      const DeviceId other = link.a == queue.front() ? link.b : link.b == queue.front() ? link.a : -1;
      if (other < 0 || link.kind == LinkKind::nvlink || reached[other]) continue;
      reached[other] = true;
      branches[queue.front()].emplace_back(other, &link);
      queue.push_back(other);
    }
  }
  return branches;
}

struct TreeRow {
  std::string name;
  std::string link;
  std::string details;
};

void add_rows(std::vector<TreeRow>& rows, const NodeSpec& spec, const Branches& branches, DeviceId id,
              const std::string& indent, const DrawingOptions& options) {
  for (const auto& [below, link] : branches[id]) {
    const bool is_last = below == branches[id].back().first;
    rows.push_back({indent + (is_last ? "`- " : "|- ") + input::printable(spec.devices[below].name),
                    details_of(*link, options), details_of(spec.devices[below], options)});
    add_rows(rows, spec, branches, below, indent + (is_last ? "   " : "|  "), options);
  }
}

// "NVLink x2: gpu0-gpu3 gpu0-gpu4 ..."
std::string nvlink_lines(const NodeSpec& spec, const DrawingOptions& options) {
  std::map<std::string, std::vector<std::string>> ends;  // by kind of link
  for (const Link& link : spec.links) {
    if (link.kind != LinkKind::nvlink) continue;
    const bool is_switched = spec.devices[link.b].kind == DeviceKind::nvswitch;
    ends[details_of(link, options) + (is_switched ? " to the NVSwitch:" : ":")].push_back(
        input::printable(spec.devices[link.a].name + (is_switched ? "" : "-" + spec.devices[link.b].name)));
  }
  std::string text;
  for (const auto& [kind, names] : ends) {
    std::string line = kind;
    for (const std::string& name : names) {
      if (line.size() + name.size() >= kWidth) text += std::exchange(line, " ") + "\n";
      line += " " + name;
    }
    text += line + "\n";
  }
  return text;
}

// By the devices between the two ends, with no ACS detour: software sees the wiring.
std::string path_name(const NodeType& node, DeviceId from, DeviceId to) {
  const Route& route = node.host_route(from, to);
  if (route.reach == Reach::socket_link) return "SYS";
  const auto passes = [&](LinkKind kind) {
    return std::ranges::any_of(route.hops, [&](Hop hop) { return node.link(hop).kind == kind; });
  };
  if (route.reach == Reach::host) return passes(LinkKind::host_bridge) || passes(LinkKind::c2c) ? "NODE" : "PHB";
  return node.target(route.hops.front()) == node.target(route.hops.back().reversed()) ? "PIX" : "PXB";
}

}  // namespace

std::string details_of(const Device& device, const DrawingOptions& options) {
  std::vector<std::string> parts;
  if (device.kind == DeviceKind::gpu && options.with_rates) parts.push_back(input::printable(device.gpu.name));
  if (device.kind == DeviceKind::nic && options.with_rates)
    parts.push_back(fmt::format("{:g} Gb/s", 8 * device.port_rate.gigabytes_per_second()));
  if (options.descriptions.contains(device.name))
    parts.push_back(input::printable(options.descriptions.at(device.name)));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string details_of(const Link& link, const DrawingOptions& options) {
  const std::string rate = options.with_rates ? to_string(link.rate) : "";
  if (link.kind == LinkKind::nvlink)
    return fmt::format("{} x{}{}{}", options.peer_link, link.nvlinks, rate.empty() ? "" : ", ", rate);
  if (link.kind == LinkKind::pcie) return options.with_rates ? "PCIe " + to_string(link.pcie) : "";
  return link.kind == LinkKind::c2c ? "C2C, " + rate : rate;
}

std::string tree_of(const NodeType& node, const DrawingOptions& options) {
  const NodeSpec& spec = node.spec();
  const Branches branches = branches_of(spec);
  std::vector<TreeRow> rows;
  for (DeviceId id = 0; id < std::ssize(spec.devices); ++id) {
    if (spec.devices[id].kind != DeviceKind::socket) continue;
    rows.push_back({input::printable(spec.devices[id].name), "", details_of(spec.devices[id], options)});
    add_rows(rows, spec, branches, id, "", options);
  }
  std::size_t names = 0;
  std::size_t links = 0;
  for (const TreeRow& row : rows) {
    names = std::max(names, row.name.size());
    links = std::max(links, row.link.size());
  }
  std::string text;
  for (const TreeRow& row : rows) {
    const std::string line = fmt::format("{:{}}  {:{}}  {}", row.name, names, row.link, links, row.details);
    text += fmt::format("{:.{}}\n", line.substr(0, line.find_last_not_of(' ') + 1), kWidth);
  }
  return text + nvlink_lines(spec, options);
}

std::string path_between(const NodeType& node, int gpu, int other_gpu) {
  const std::vector<Hop>& hops = node.nvlink_route(gpu, other_gpu).hops;
  if (hops.empty()) return path_name(node, node.gpu_device(gpu), node.gpu_device(other_gpu));
  if (is_amd(node.gpu(gpu).generation)) return "XGMI";
  return fmt::format("NV{}", std::min(node.link(hops.front()).nvlinks, node.link(hops.back()).nvlinks));
}

std::string path_to_nic(const NodeType& node, int gpu, int nic) {
  return path_name(node, node.gpu_device(gpu), node.nic_device(nic));
}

}  // namespace hopcast::topology
