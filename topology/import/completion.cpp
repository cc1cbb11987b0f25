#include "hopcast/topology/import/completion.hpp"

#include <bit>
#include <set>

#include <fmt/core.h>

#include "hopcast/topology/import/products.hpp"
#include "hopcast/topology/short_form.hpp"

namespace hopcast::topology {
namespace {

using Notes = std::vector<std::string>;

constexpr int kMostNvlinks = 18;  // of any GPU so far

bool is_card(const Part& part) { return part.kind == DeviceKind::gpu || part.kind == DeviceKind::nic; }

// Takes out the NICs that `is_idle` picks, and every bridge with no card beneath it.
template <class Predicate>
void prune(NodeSurvey& node, Predicate is_idle) {
  std::vector<bool> kept(node.parts.size());
  for (int index = 0; index < std::ssize(node.parts); ++index) {
    const Part& part = node.parts[index];
    if (!is_card(part) || (part.kind == DeviceKind::nic && is_idle(part))) continue;
    for (int above = index; above >= 0; above = node.parts[above].parent) kept[above] = true;
  }
  std::vector<Part> parts;
  std::vector<int> moved(kept.size());
  for (std::size_t index = 0; index < kept.size(); ++index) {
    moved[index] = static_cast<int>(parts.size());
    if (kept[index]) parts.push_back(node.parts[index]);
  }
  for (Part& part : parts) part.parent = part.parent < 0 ? -1 : moved[part.parent];
  node.parts = parts;
}

void complete_nics(NodeSurvey& node, const Usual& usual, const FabricSurvey& fabric, Notes& notes) {
  const int gpus = node.count(DeviceKind::gpu);
  const auto usual_network = usual.machine.choice<Network>("network", kNetworkNames, Network::infiniband);
  if (node.count(DeviceKind::nic) == 0 && fabric.nodes > 1) {
    const int count =
        fabric.nics_per_node > 0 ? fabric.nics_per_node : usual.machine.count("nics_per_node", {0, 128}, gpus);
    const Part nic = {.kind = DeviceKind::nic, .network = fabric.gbps > 0 ? Network::infiniband : usual_network};
    spread_nics(node, std::vector(count, nic), usual.machine.has("gpus_per_switch"));
    notes.push_back(fmt::format("Each node has {} NICs, placed as in this GPU's usual machine.", count));
  }
  double fastest = 0;
  std::vector<double> guesses;
  for (Part& nic : node.parts) {
    if (nic.kind != DeviceKind::nic) continue;
    if (nic.gbps == 0 && nic.network == Network::infiniband) nic.gbps = fabric.gbps;
    if (nic.gbps == 0) {
      const bool is_usual =
          (nic.network == Network::tcp) == (usual_network == Network::tcp) && nic.network != Network::efa;
      nic.gbps = port_gbps(nic.product) > 0    ? port_gbps(nic.product)
                 : is_usual                    ? usual.machine.number("nic_gbps", {0.1, 1e5})
                 : nic.network == Network::tcp ? 10
                                               : 100;
      guesses.push_back(nic.gbps);
    }
    nic.gbps = std::max(nic.gbps, 0.1);
    fastest = std::max(fastest, nic.gbps);
  }
  if (!guesses.empty()) notes.push_back(fmt::format("NICs run at {:g} Gb/s (nic_gbps).", commonest_of(guesses)));
  const auto is_slower = [&](const Part& part) { return part.kind == DeviceKind::nic && part.gbps < fastest; };
  const auto slower = std::ranges::count_if(node.parts, is_slower);
  if (slower > 0 && node.count(DeviceKind::nic) - slower >= gpus) {
    notes.push_back(
        fmt::format("The {} ports below {:g} Gb/s carry no GPU traffic, and are left out.", slower, fastest));
    prune(node, is_slower);
  }
}

void complete_uplinks(NodeSurvey& node, const Usual& usual, Notes& notes) {
  // GPUs of one machine have like slots, so the best of them shows what the others should do.
  Uplink best;
  for (Part& part : node.parts) {
    Uplink& link = part.uplink;
    if (link.generation > std::ssize(kGigatransfers) || link.lanes > 32) link = {};
    if (link.best_generation > std::ssize(kGigatransfers) || link.best_lanes > 32)
      link.best_generation = link.best_lanes = 0;
    if (part.kind == DeviceKind::gpu && link.generation > 0 && link.lanes > 0 &&
        std::pair(link.generation, link.lanes) > std::pair(best.generation, best.lanes)) {
      best = link;
    }
  }
  if (best.generation == 0) {
    const Pcie slot = read_pcie(usual.machine);
    best = {slot.generation, slot.lanes};
  }
  const int generation = std::max(best.generation, best.best_generation);
  const int lanes = std::max(best.lanes, best.best_lanes);
  int unknown = 0;
  int links = 0;
  for (Part& part : node.parts) {
    Uplink& link = part.uplink;
    const bool is_gpu = part.kind == DeviceKind::gpu;
    if (part.kind == DeviceKind::host_bridge || (is_gpu && usual.gpu.c2c_rate > sim::Bandwidth())) continue;
    ++links;
    if (link.generation == 0 || link.lanes == 0) ++unknown;
    if (link.lanes == 0 && link.generation == 0 && is_gpu)
      link = {0, 0, 0, 0, best.max_payload, best.max_read_request, best.completion_boundary, best.tags, best.ecrc};
    if (link.generation == 0) link.generation = link.best_generation > 0 ? link.best_generation : generation;
    if (link.lanes == 0) link.lanes = link.best_lanes > 0 ? link.best_lanes : lanes;
    if (is_gpu && link.best_lanes == 0) std::tie(link.best_generation, link.best_lanes) = std::pair(generation, lanes);
    link.best_generation = std::max(link.best_generation, link.generation);
    link.best_lanes = std::max(link.best_lanes, link.lanes);
  }
  if (unknown > 0 && usual.is_known) {
    notes.push_back(fmt::format("{} PCIe links are gen{} x{} (pcie).",
                                unknown == links ? "All" : fmt::format("{} of the {}", unknown, links), generation,
                                lanes));
  }
}

void complete_sockets(NodeSurvey& node, const Usual& usual, Notes& notes) {
  std::set<int> numas;
  std::vector<int> unplaced;
  for (int index = 0; index < std::ssize(node.parts); ++index) {
    const Part& part = node.parts[index];
    if (part.numa >= 0) numas.insert(part.numa);
    if (part.numa < 0 && part.parent < 0) unplaced.push_back(index);
  }
  if (numas.empty()) {
    for (int numa = 0; numa < usual.machine.count("cpu_sockets", {1, 64}); ++numa) numas.insert(numa);
    notes.push_back(
        fmt::format("The GPUs are spread evenly over {} sockets, with no PCIe switch shared.", numas.size()));
  } else if (!unplaced.empty()) {
    notes.emplace_back("NICs that are near no GPU are spread evenly over the NUMA nodes.");
  }
  for (std::size_t index = 0; index < unplaced.size(); ++index)
    node.parts[unplaced[index]].numa = *std::next(numas.begin(), index * numas.size() / unplaced.size());
  if (std::ranges::all_of(numas, [&](int numa) { return node.socket_of_numa.contains(numa); })) return;

  // Servers have two sockets at most, which number their NUMA nodes in turn; but each Grace CPU is a socket.
  const bool folds = numas.size() > 2 && usual.gpu.c2c_rate == sim::Bandwidth();
  const auto half = std::bit_ceil(*numas.rbegin() + 1U) / 2;
  for (const int numa : numas) node.socket_of_numa[numa] = folds ? static_cast<int>(numa / half) : numa;
  if (folds) notes.push_back(fmt::format("NUMA nodes below {} are of one socket, and the rest of another.", half));
}

std::vector<int> nvlink_sums(const Nvlinks& links, int gpus) {
  std::vector<int> sums(gpus);
  for (const auto& [pair, count] : links.pairs) {
    sums[pair.first] += count;
    sums[pair.second] += count;
  }
  for (const auto& [gpu, count] : links.to_switch) sums[gpu] += count;
  return sums;
}

Nvlinks usual_nvlinks(const Usual& usual, int gpus) {
  input::Object machine = usual.machine;
  if (machine.text("intra_node") == "nvlink-direct" && gpus > 8)
    machine = machine.with_text("intra_node", "nvswitch", "");
  Nvlinks links;
  for (const Link& link : read_short_form(machine, gpu_catalogue()).links) {
    if (link.kind == LinkKind::nvlink)
      (link.b < gpus ? links.pairs[{link.a, link.b}] : links.to_switch[link.a]) = link.nvlinks;
  }
  return links;
}

// If a GPU's row adds up to more links than it has, they are the same links again, through a switch.
void resolve_switch(Nvlinks& links, const Usual& usual, int gpus) {
  const int most = std::ranges::max(nvlink_sums(links, gpus));
  const int own = usual.is_known ? usual.gpu.nvlinks : kMostNvlinks;
  const bool is_lone_pair = gpus == 2 && most == own && usual.machine.text("intra_node") == "nvswitch";
  if (most <= own && !is_lone_pair) return;
  for (const auto& [pair, count] : links.pairs) {
    for (const int gpu : {pair.first, pair.second}) links.to_switch[gpu] = std::max(links.to_switch[gpu], count);
  }
  const std::size_t linked = links.to_switch.size();
  if (links.pairs.size() == linked * (linked - 1) / 2) {
    links.pairs.clear();
  } else {
    links.to_switch.clear();
  }
}

void complete_nvlinks(NodeSurvey& node, const Usual& usual, Notes& notes) {
  const int gpus = node.count(DeviceKind::gpu);
  if (!node.nvlinks) {
    node.nvlinks = usual_nvlinks(usual, gpus);
    if (usual.gpu.nvlinks > 0 && gpus > 1) {
      notes.push_back(fmt::format("These files cannot show NVLink, so {}; nvidia-smi topo -m would show it.",
                                  *node.nvlinks == Nvlinks() ? "there is none" : "it is wired as usual for this GPU"));
    }
  }
  if (node.nvlinks->may_be_switched) resolve_switch(*node.nvlinks, usual, gpus);
  const int most = std::ranges::max(nvlink_sums(*node.nvlinks, gpus));
  if (most > usual.gpu.nvlinks) {
    throw input::Error(node.source, fmt::format("it shows a GPU with {} NVLinks, but {} has {}; check --gpu", most,
                                                input::printable(usual.gpu.name), usual.gpu.nvlinks));
  }
}

// Boards and bridged cards use every link. But cards need no bridge, and a part of a board shows only some of its
// links.
void repair_nvlinks(Nvlinks& links, const Usual& usual, int gpus) {
  std::vector<int> sums = nvlink_sums(links, gpus);
  const bool is_board = usual.machine.text("intra_node") != "pcie";
  const bool is_bridged = usual.is_known && !is_board && !links.pairs.empty();
  const int most = is_bridged ? usual.gpu.nvlinks : std::ranges::max(sums);
  if (most == 0 && gpus > 1) links = usual_nvlinks(usual, gpus);
  if (most > 0 && !links.to_switch.empty() && links.pairs.empty()) {
    for (int gpu = 0; gpu < gpus; ++gpu) links.to_switch[gpu] = usual.is_known ? usual.gpu.nvlinks : most;
  }
  if (most == 0 || most < usual.gpu.nvlinks || !links.to_switch.empty()) return;
  // One link at a time, so that a GPU with none left gets some to each of its peers.
  for (bool grew = true; grew;) {
    grew = false;
    for (int a = 0; a < gpus; ++a) {
      for (int b = a + 1; b < gpus; ++b) {
        if (sums[a] == most || sums[b] == most || (!is_board && !links.pairs.contains({a, b}))) continue;
        ++links.pairs[{a, b}];
        ++sums[a];
        ++sums[b];
        grew = true;
      }
    }
  }
}

}  // namespace

void drop_idle_nics(NodeSurvey& node, Notes& notes) {
  const auto is_plain = [](const Part& part) { return part.kind == DeviceKind::nic && part.network == Network::tcp; };
  const auto plain = std::ranges::count_if(node.parts, is_plain);
  const bool has_others = plain < node.count(DeviceKind::nic);
  if (plain > 0 && has_others) notes.push_back(fmt::format("{} Ethernet ports without RDMA are left out.", plain));
  prune(node, [&](const Part& part) { return has_others && is_plain(part); });
}

void complete_node(NodeSurvey& node, const Usual& usual, const FabricSurvey& fabric, Notes& notes) {
  const bool hides_tree = node.format == Format::path_matrix && node.nvlinks && !node.nvlinks->pairs.empty() &&
                          node.count(DeviceKind::nic) == 0 && usual.gpu.c2c_rate == sim::Bandwidth();
  if (hides_tree)
    notes.push_back(fmt::format("GPUs that {} joins share no PCIe switch; the matrix hides that.",
                                peer_link_name(usual.gpu.generation)));
  complete_sockets(node, usual, notes);
  complete_nics(node, usual, fabric, notes);
  complete_uplinks(node, usual, notes);
  complete_nvlinks(node, usual, notes);
}

NodeSurvey repaired(NodeSurvey node, const Usual& usual) {
  for (Part& part : node.parts) {
    part.uplink.generation = part.uplink.best_generation;
    part.uplink.lanes = part.uplink.best_lanes;
  }
  repair_nvlinks(*node.nvlinks, usual, node.count(DeviceKind::gpu));
  const bool has_p2p = usual.machine.flag("p2p", true);
  for (auto& [pair, works] : node.peer_access) works = works || has_p2p || node.nvlinks->joins(pair);
  if (node.gpudirect && usual.machine.flag("gpudirect", true)) node.gpudirect = true;
  node.acs = false;
  node.on_sockets = false;
  return node;
}

}  // namespace hopcast::topology
