#include "hopcast/topology/import/merge.hpp"

#include <tuple>

#include <fmt/core.h>

namespace hopcast::topology {
namespace {

template <class Value>
void fill_in(Value& value, const Value& other) {
  if (value == Value()) value = other;
}

bool has_rdma(const NodeSurvey& node) {
  return std::ranges::any_of(
      node.parts, [](const Part& part) { return part.kind == DeviceKind::nic && part.network != Network::tcp; });
}

// Only lspci and nvidia-smi's list know what a link is capable of, and only lspci its settings.
void fill_part(Part& part, const Part& other) {
  fill_in(part.bus_id, other.bus_id);
  fill_in(part.pci_id, other.pci_id);
  fill_in(part.product, other.product);
  fill_in(part.name, other.name);
  fill_in(part.gbps, other.gbps);
  const auto detail = [](const Uplink& link) {
    return std::tuple(link.max_payload > 0 && link.lanes > 0, link.best_lanes > 0, link.generation > 0, link.lanes > 0);
  };
  if (detail(other.uplink) > detail(part.uplink)) part.uplink = other.uplink;
}

void fill_gpus(NodeSurvey& node, const NodeSurvey& other, Survey& survey) {
  const std::vector<int> gpus = node.all(DeviceKind::gpu);
  const std::vector<int> others = other.all(DeviceKind::gpu);
  const bool is_excerpt = others.size() < gpus.size();
  if (is_excerpt && !others.empty() && other.format != Format::lspci) {
    throw input::Error(other.source, fmt::format("it has {} GPUs, but {} has {}; give files of one machine",
                                                 others.size(), node.source, gpus.size()));
  }
  const bool by_bus = is_excerpt && !node.parts[gpus[0]].bus_id.empty();
  for (std::size_t number = 0; number < others.size() && !by_bus; ++number) {
    Part part = other.parts[others[number]];
    const std::string& known = node.parts[gpus[number]].bus_id;
    if (!known.empty() && !part.bus_id.empty() && known != part.bus_id) {
      throw input::Error(other.source,
                         fmt::format("GPU {} is at {}, but at {} in {}; give files of one machine", number,
                                     input::printable(part.bus_id), input::printable(known), node.source));
    }
    if (is_excerpt) part.bus_id.clear();
    fill_part(node.parts[gpus[number]], part);
  }
  if (is_excerpt && !others.empty()) {
    survey.assumptions.push_back(fmt::format("lspci shows only {} of the {} GPUs{}; the rest are like them.",
                                             others.size(), gpus.size(), by_bus ? "" : ", taken to be the first"));
  }
}

void fill_node(NodeSurvey& node, const NodeSurvey& other, Survey& survey) {
  fill_gpus(node, other, survey);
  for (const Part& part : other.parts) {
    const auto same = std::ranges::find_if(node.parts, [&](const Part& each) {
      const bool by_name = !part.name.empty() && !each.name.empty();
      return each.kind == part.kind &&
             (by_name ? each.name == part.name : !part.bus_id.empty() && each.bus_id == part.bus_id);
    });
    if (same != node.parts.end()) fill_part(*same, part);
  }
  // A hint file may list the NICs alone.
  if (node.count(DeviceKind::nic) == 0 && other.count(DeviceKind::gpu) == 0 && other.count(DeviceKind::nic) > 0) {
    std::vector<Part> nics;
    for (const int nic : other.all(DeviceKind::nic)) nics.push_back(other.parts[nic]);
    spread_nics(node, nics, true);
    survey.assumptions.emplace_back("The NICs are dealt out in order to the GPUs' switches.");
  }
  if (node.nvlinks && other.nvlinks && node.nvlinks->may_be_switched == other.nvlinks->may_be_switched &&
      node.nvlinks != other.nvlinks) {
    throw input::Error(other.source,
                       fmt::format("its NVLinks differ from those of {}; give files of one machine", node.source));
  }
  if (!node.nvlinks || (other.nvlinks && !other.nvlinks->may_be_switched)) node.nvlinks = other.nvlinks;
  for (const auto& [pair, works] : other.peer_access) node.peer_access.try_emplace(pair, true).first->second &= works;
  fill_in(node.socket_of_numa, other.socket_of_numa);
  fill_in(node.cpu_vendor, other.cpu_vendor);
  fill_in(node.gpudirect, other.gpudirect);
  fill_in(node.acs, other.acs);
  fill_in(node.on_sockets, other.on_sockets);
  fill_in(node.is_amd, other.is_amd);
}

}  // namespace

std::optional<NodeSurvey> merged_node(Survey& survey) {
  if (survey.nodes.empty()) return std::nullopt;
  // The tree comes from the view that shows the most of it. In a virtual machine that is the hint file, not lspci.
  const auto base = std::ranges::max_element(survey.nodes, {}, [](const NodeSurvey& node) {
    return std::tuple(node.count(DeviceKind::gpu), has_rdma(node), node.count(DeviceKind::pcie_switch) > 0,
                      node.count(DeviceKind::nic) > 0, node.format);
  });
  if (base->count(DeviceKind::gpu) == 0) {
    throw input::Error(
        base->source,
        fmt::format("it lists {} NICs and no GPU, which is not enough; add the output of nvidia-smi topo -m",
                    base->count(DeviceKind::nic)));
  }
  NodeSurvey node = *base;
  for (const NodeSurvey& other : survey.nodes) {
    if (&other != &*base) fill_node(node, other, survey);
  }
  return node;
}

std::optional<FabricSurvey> merged_fabric(Survey& survey) {
  if (survey.fabrics.empty()) return std::nullopt;
  // ibnetdiscover knows the cables, and Slurm which hosts are compute nodes.
  FabricSurvey fabric = *std::ranges::max_element(survey.fabrics, {}, &FabricSurvey::adapters);
  std::map<std::pair<bool, bool>, int> kinds;
  for (const FabricSurvey& other : survey.fabrics) {
    if (++kinds[{other.adapters > 0, other.blocks > 0}] > 1)
      throw input::Error(other.source, "another file of this kind describes the network; give one");
    if (other.adapters > 0) continue;
    if (other.nodes != fabric.nodes)
      survey.assumptions.push_back(
          fmt::format("Slurm's {} nodes are used, not the {} of the other file.", other.nodes, fabric.nodes));
    fabric.nodes = other.nodes;
    fill_in(fabric.blocks, other.blocks);
    fill_in(fabric.nodes_per_block, other.nodes_per_block);
    fill_in(fabric.nodes_per_leaf, other.nodes_per_leaf);
    if (other.nodes_per_leaf == fabric.nodes_per_leaf) fill_in(fabric.nodes_per_pod, other.nodes_per_pod);
  }
  return fabric;
}

}  // namespace hopcast::topology
