#include <algorithm>

#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/planner/key_conditions.hpp"
#include "hopcast/planner/key_effects.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::planner {
namespace {

using topology::Cluster;
using topology::LinkKind;

// Not nics_per_node, which also decides how GPUs share PCIe switches.
input::Names network_keys() {
  return {"network",
          "mtu",
          "nic_gbps",
          "gpudirect",
          "fabric",
          "nodes_per_leaf",
          "routing",
          "routing_seed",
          "oversubscription",
          "nodes_per_pod",
          "pod_oversubscription",
          "sharp",
          "queue_pairs",
          "planes",
          "nodes_per_site",
          "site_gbps",
          "site_round_trip_ms"};
}

bool may_use(const ClusterUse& use, LinkKind kind) {
  return !use.links || std::ranges::count(*use.links, name_of(kind)) > 0;
}

// Those that hold whatever is asked of the cluster.
KeyConditions machine_conditions(const Cluster& cluster) {
  const topology::NodeType& node = cluster.type({});
  const bool has_bridges =
      !node.nvswitch_hop(0) && std::ranges::count(node.spec().links, LinkKind::nvlink, &topology::Link::kind) > 0;
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  return {
      {network_keys(), cluster.node_count() > 1, "more than one node"},
      {{"gpus_per_nvlink_bridge"}, has_bridges, "intra_node nvlink-bridge"},
      {{"nvlink_domain"}, cluster.node_count() > 1, "more than one node"},
      {{"oversubscription"},
       can_fill_uplinks(fabric, cluster.node_count()),
       "enough nodes to fill a leaf's uplinks; a smaller nodes_per_leaf spreads them over more leaves"},
      {{"nodes_per_pod", "pod_oversubscription"},
       fabric.nodes_per_pod > 0 && fabric.nodes_per_pod < cluster.node_count(),
       "more nodes than one pod holds"},
      {{"nodes_per_site", "site_gbps", "site_round_trip_ms"},
       fabric.nodes_per_pod < cluster.node_count(),
       "more nodes than one site holds"},
      {{"routing_seed", "queue_pairs"}, fabric.routing == topology::Routing::ecmp, "routing ecmp"},
      {{"gpudirect", "sharp"}, fabric.network != topology::Network::tcp, "RDMA, which tcp lacks"},
  };
}

// A file describes the whole machine, of which each question uses only a part. These are for keys that were typed.
KeyConditions question_conditions(const Cluster& cluster, const ClusterUse& use) {
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  const bool uses_network = may_use(use, LinkKind::port) && cluster.node_count() > 1;
  const bool uses_pcie = may_use(use, LinkKind::pcie);
  const bool uses_host = may_use(use, LinkKind::host_bridge) || may_use(use, LinkKind::c2c);
  // Uplinks that cannot fill are not simulated, so they show no traffic.
  const bool has_uplinks = fabric.oversubscription > 1 || fabric.routing == topology::Routing::ecmp;
  const bool may_use_collnet = use.picks_algorithms || cost_models::read_nccl_settings(cluster.spec().file).collnet;
  return {
      {network_keys(), uses_network, "traffic over the network, and this answer has none"},
      {{"nics_per_node"}, uses_network || uses_pcie, "traffic over the network, and this answer has none"},
      {{"oversubscription", "routing", "routing_seed"},
       !has_uplinks || may_use(use, LinkKind::leaf),
       "traffic between leaves, and this answer has none; see nodes_per_leaf"},
      {{"pcie", "pcie_mps", "pcie_mrrs", "pcie_rcb", "pcie_tags", "pcie_ecrc", "gpus_per_switch", "acs"},
       uses_pcie,
       "traffic over PCIe, and this answer has none"},
      {{"cpu_sockets", "cpu", "cpu_vendor", "gpus_per_bridge"},
       uses_pcie || uses_host,
       "traffic over PCIe, and this answer has none"},
      {{"host_bridge_gb_s"}, may_use(use, LinkKind::host_bridge), "traffic through a CPU, and this answer has none"},
      {{"socket_link_gb_s"}, may_use(use, LinkKind::socket), "traffic between sockets, and this answer has none"},
      {{"memory_channels", "memory_channel_gb_s"},
       may_use(use, LinkKind::memory),
       "traffic to host memory, and this answer has none"},
      {{"nccl_version", "nccl_env", "sharp"}, use.runs_nccl, "NCCL, which plain copies do not use"},
      {{"sharp"}, may_use_collnet, "NCCL_COLLNET_ENABLE=1 in nccl_env"},
      {{"slow_gpus"}, use.runs_steps, "the compute of a step; this command takes every GPU at full speed"},
  };
}

// `topology` writes these for every machine.
bool is_surveyed(const input::Object& file, std::string_view key) {
  return file.has("devices") && (key == "network" || key == "gpudirect" || key == "nic_gbps");
}

}  // namespace

KeyEffects cluster_key_effects(const Cluster& cluster, const ClusterUse& use) {
  const input::Object& file = cluster.spec().file;
  const bool is_preset = topology::cluster_presets().has(file.source());
  const KeyConditions of_machine = machine_conditions(cluster);
  const KeyConditions of_question = question_conditions(cluster, use);
  KeyEffects effects;
  for (const std::string& key : file.keys()) {
    const bool is_asked = is_typed(file, key);
    if (!file.has(key) || (!is_asked && (is_preset || is_surveyed(file, key)))) continue;
    std::string_view lack = first_unmet(of_machine, key);
    if (lack.empty() && is_asked) lack = first_unmet(of_question, key);
    effects.push_back({"cluster." + key, file.where(key), without(lack), is_asked});
  }
  return effects;
}

}  // namespace hopcast::planner
