#include "hopcast/topology/cluster_file.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/inline_json.hpp"
#include "hopcast/topology/flaws.hpp"
#include "hopcast/topology/host.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/long_form.hpp"
#include "hopcast/topology/short_form.hpp"

namespace hopcast::topology {
namespace {

constexpr std::size_t kMostNodeTypes = 1024;
constexpr double kMostLinks = 1 << 23;
constexpr int kLargestNvlinkDomain = 4096;
constexpr int kLeafPorts = 32;  // the downward half of a 64-port switch

using input::KeyType;

constexpr auto kClusterKeysRows = std::to_array<input::FileKey>({
    {"name", KeyType::text, "The name that the output gives the cluster"},
    {"nvlink_domain",
     KeyType::count,
     "GPUs that share NVLink across nodes, such as 72 in an NVL72 rack; 0 if NVLink stays within a node (default: that "
     "of the GPU's usual machine)",
     {0, kLargestNvlinkDomain}},
    {"network",
     KeyType::text,
     "The kind of network between the nodes (default: that of the GPU's usual machine, or else infiniband)",
     {},
     kNetworkNames},
    {"mtu", KeyType::count, "The network's largest packet, in bytes (default 4096, or 1500 on tcp)", {256, 16384}},
    {"fabric",
     KeyType::text,
     "How NICs are cabled to the leaf switches. rail-optimised (the default) puts the "
     "NICs of the same number in each node on one leaf, rail-only also has no switch "
     "between those rails, and fat-tree puts all of a node's NICs on one leaf",
     {},
     kCablingNames},
    {"nodes_per_leaf",
     KeyType::count,
     "Nodes that are cabled to one leaf switch (default: as many as fill 32 ports)",
     {1, 4096}},
    {"oversubscription",
     KeyType::number,
     "A leaf switch's bandwidth down to the nodes, divided by its bandwidth up to the spines (default 1)",
     {1, 1000}},
    {"nodes_per_pod",
     KeyType::count,
     "Nodes in a pod, which is a group of leaves that share their "
     "spines. It adds a third tier of switches between the pods",
     {1, kMostGpus}},
    {"pod_oversubscription",
     KeyType::number,
     "A pod's bandwidth down to its leaves, divided by its bandwidth up to the third tier (default 1)",
     {1, 1000}},
    {"planes", KeyType::count, "Separate networks over which each NIC's port is split evenly (default 1)", {1, 16}},
    {"nodes_per_site",
     KeyType::count,
     "Nodes in each data centre, for a cluster that spans several. The nodes fill them in order",
     {1, kMostGpus}},
    {"site_gbps", KeyType::number, "Gb/s of the link from one data centre to the others, each way", {0.001, 1e8}},
    {"site_round_trip_ms",
     KeyType::number,
     "Milliseconds of a round trip between two data centres. Fibre takes about 1 for each 100 km",
     {0, 1000}},
    {"routing",
     KeyType::text,
     "How flows are spread over a switch's uplinks. adaptive (the default) spreads them evenly, and ecmp hashes each "
     "queue pair to one uplink, so that some collide",
     {},
     kRoutingNames},
    {"routing_seed", KeyType::count, "The seed of the hash under ecmp routing (default 0)", {0, 1e9}},
    {"queue_pairs",
     KeyType::count,
     "RDMA queue pairs of each connection, which ecmp routing hashes separately. "
     "NCCL_IB_QPS_PER_CONNECTION overrides it (default 1)",
     {1, 128}},
    {"sharp", KeyType::flag,
     "Whether the switches can sum a collective's data, as with NVIDIA's SHARP (default false)"},
    {"slow_gpus", KeyType::nested,
     R"(GPUs that are slow, each with its share of the usual speed, as in `{"gpu17": 0.7}`)"},
    {"degraded_links", KeyType::nested,
     R"(Links that are slow, each with its share of the usual speed, as in `{"node3/nic0": 0.5}`)"},
    {"nccl_version", KeyType::text, R"(The release of NCCL whose behaviour is modelled, such as `"2.28.9"`)"},
    {"nccl_env", KeyType::nested, R"(NCCL's environment variables, as in `{"NCCL_ALGO": "ring"}`)"},
    {"node_types", KeyType::nested,
     "For a cluster of mixed nodes, a list with one object for each kind. "
     "Each has the keys of a node, and its own count in `nodes`"},
});
constexpr input::KeyTable kClusterKeys(kClusterKeysRows);

// Those of a node in either form.
constexpr auto kNodeKeysRows = std::to_array<input::FileKey>({
    {"nodes", KeyType::count, "How many nodes there are (default 1)", {1, kMostGpus}},
    {"cpu", KeyType::text,
     "The family of the CPUs, from `hopcast list cpus` (default: the usual one of cpu_vendor for the PCIe generation)"},
    {"cpu_vendor",
     KeyType::text,
     "The maker of the CPUs, for when their family is not known "
     "(default: that of the GPU's usual machine, or else intel)",
     {},
     kCpuVendorNames},
    {"p2p", KeyType::flag,
     "Whether a GPU can copy straight to another GPU, without staging in host memory (default: as in the GPU's usual "
     "machine, or else true unless the node has a GeForce card)"},
    {"nvlink_p2p", KeyType::flag,
     "Whether such GPU-to-GPU copies work over NVLink (default true, unless the file sets p2p to false)"},
    {"gpudirect", KeyType::flag,
     "Whether NICs read and write GPU memory directly, by GPUDirect "
     "RDMA (default: as in the GPU's usual machine, or else true)"},
    {"acs", KeyType::flag,
     "Whether PCIe Access Control Services are on, so that switches send "
     "GPU-to-GPU traffic through the host bridge (default false)"},
});
constexpr input::KeyTable kNodeKeys(kNodeKeysRows);

void check_size(const ClusterSpec& cluster, const input::Object& node) {
  double gpus = 0;
  double links = 0;
  for (const auto& [type, count] : cluster.groups) {
    gpus += static_cast<double>(count) * type.gpu_count();
    links += static_cast<double>(count) * type.spec().links.size();
  }
  if (gpus > kMostGpus) node.fail("nodes", fmt::format("this makes {} GPUs; the limit is {}", gpus, kMostGpus));
  if (links > kMostLinks) node.fail("nodes", fmt::format("this makes {} links; the limit is {}", links, kMostLinks));
}

// `nodes` are the objects that describe its groups.
void check_reachable(const Cluster& cluster, const std::vector<input::Object>& nodes) {
  const Place last = cluster.place(cluster.gpu_count() - 1);
  for (std::size_t i = 0; i < nodes.size() && last.node > 0; ++i) {
    const NodeType& type = cluster.spec().groups[i].type;
    if (type.nic_count() > 0 || (cluster.domain(last) == 0 && type.spec().nvlink_p2p)) continue;
    nodes[i].fail(nodes[i].has("devices") ? "devices" : "nics_per_node",
                  "the GPUs of other nodes are unreachable without a NIC; give the node at least 1");
  }
}

// A family that the user names decides the vendor.
void read_cpu(NodeSpec& spec, const input::Object& node, const input::Object& filled) {
  spec.cpu = filled.text("cpu", "");
  spec.cpu_vendor = filled.choice<CpuVendor>("cpu_vendor", kCpuVendorNames, CpuVendor::intel);
  if (!node.has("cpu")) return;
  const input::Object host = input::look_up(host_catalogue(), spec.cpu, "CPU", node.where("cpu"));
  const auto vendor = host.choice<CpuVendor>("cpu_vendor", kCpuVendorNames);
  if (node.has("cpu_vendor") && vendor != spec.cpu_vendor)
    node.fail("cpu",
              fmt::format("'{}' is {}'s, but cpu_vendor is {}", spec.cpu, name_of(vendor), name_of(spec.cpu_vendor)));
  spec.cpu_vendor = vendor;
}

// Returns `node` with its defaults filled in.
input::Object add_group(ClusterSpec& cluster, const input::Object& node, input::Names keys,
                        const input::Object& catalogue) {
  const bool is_long = node.has("devices");
  for (const std::string_view key : is_long ? long_form_keys() : short_form_keys()) keys.push_back(key);
  for (const std::string_view key : kNodeKeys.names()) keys.push_back(key);
  for (const std::string_view key : is_long ? short_form_keys() : input::Names()) {
    if (node.has(key) && std::ranges::count(keys, key) == 0)
      node.fail(key, "this node lists its devices and links, so change those in place of this key");
  }
  node.allow_only(keys);

  input::Object filled = is_long ? node : with_usual_machine(node, catalogue);
  NodeSpec spec = is_long ? read_long_form(filled, catalogue) : read_short_form(filled, catalogue);
  read_cpu(spec, node, filled);
  const bool has_geforce =
      std::ranges::any_of(spec.devices, [](const Device& device) { return device.gpu.is_geforce; });
  spec.p2p = filled.flag("p2p", !has_geforce);
  // GeForce drivers refuse P2P over PCIe but allow it over a bridge, so only the user's own word turns that off.
  spec.nvlink_p2p = node.flag("nvlink_p2p", node.flag("p2p", true));
  spec.gpudirect = filled.flag("gpudirect", true);
  spec.acs = filled.flag("acs", false);
  cluster.groups.push_back({NodeType(std::move(spec), node.where("links")), kNodeKeys.count(filled, "nodes", 1)});
  check_size(cluster, node);
  return filled;
}

// A site takes the place of a pod, as the fabric's top tier.
void read_sites(FabricSpec& fabric, const input::Object& file) {
  if (!file.has("nodes_per_site")) {
    for (const char* key : {"site_gbps", "site_round_trip_ms"}) {
      if (file.has(key)) file.fail(key, "needs nodes_per_site");
    }
    return;
  }
  if (file.has("nodes_per_pod")) file.fail("nodes_per_site", "a site has no pods within it; leave out nodes_per_pod");
  fabric.nodes_per_pod = kClusterKeys.count(file, "nodes_per_site");
  fabric.site_rate = sim::gigabits_per_second(kClusterKeys.number(file, "site_gbps"));
  fabric.site_round_trip = sim::microseconds(1000 * kClusterKeys.number(file, "site_round_trip_ms"));
  // No leaf spans two sites.
  while (!file.has("nodes_per_leaf") && fabric.nodes_per_pod % fabric.nodes_per_leaf != 0) --fabric.nodes_per_leaf;
}

FabricSpec read_fabric(const input::Object& file, int nics_per_node) {
  FabricSpec fabric;
  fabric.network = file.choice<Network>("network", kNetworkNames, Network::infiniband);
  fabric.mtu = kClusterKeys.count(file, "mtu", fabric.network == Network::tcp ? 1500 : 4096);
  fabric.cabling = file.choice<Cabling>("fabric", kCablingNames, Cabling::rail_optimised);
  const int leaf_ports_per_node = fabric.cabling == Cabling::fat_tree ? std::max(1, nics_per_node) : 1;
  // Each plane takes only a part of a port's lanes, so a leaf serves that many times as many NICs.
  fabric.planes = kClusterKeys.count(file, "planes", 1);
  fabric.nodes_per_leaf =
      kClusterKeys.count(file, "nodes_per_leaf", std::max(1, kLeafPorts * fabric.planes / leaf_ports_per_node));
  fabric.oversubscription = kClusterKeys.number(file, "oversubscription", 1);
  fabric.nodes_per_pod = kClusterKeys.count(file, "nodes_per_pod", 0);
  fabric.pod_oversubscription = kClusterKeys.number(file, "pod_oversubscription", 1);
  fabric.routing = file.choice<Routing>("routing", kRoutingNames, Routing::adaptive);
  fabric.routing_seed = kClusterKeys.count(file, "routing_seed", 0);
  fabric.in_network_reduction = file.flag("sharp", false);
  fabric.queue_pairs = kClusterKeys.count(file, "queue_pairs", 1);
  read_sites(fabric, file);
  const auto fills_leaves = [&](std::int64_t nodes) { return nodes % fabric.nodes_per_leaf == 0; };
  if (!fills_leaves(fabric.nodes_per_pod)) {
    const std::string tier = fabric.has_sites() ? "site" : "pod";
    file.fail("nodes_per_" + tier, fmt::format("a {} holds whole leaves of {} nodes; {}", tier, fabric.nodes_per_leaf,
                                               input::nearest_counts(fabric.nodes_per_pod, kMostGpus, fills_leaves)));
  }
  if (fabric.pod_oversubscription > 1 && !file.has("nodes_per_pod"))
    file.fail("pod_oversubscription", "needs nodes_per_pod");
  return fabric;
}

// Schedulers give a job equal segments of several NVLink domains, such as 16 of each rack's 18 nodes.
int segment_of(int domain, const std::vector<NodeGroup>& groups) {
  const int gpus = groups[0].type.gpu_count();
  int nodes = 0;
  for (const NodeGroup& group : groups) nodes += group.count;
  for (int segment = domain / gpus; nodes > domain / gpus && 2 * segment * gpus > domain; --segment) {
    if (nodes % segment == 0) return segment * gpus;
  }
  return domain;
}

int read_nvlink_domain(const input::Object& file, const std::vector<NodeGroup>& groups) {
  const int domain = kClusterKeys.count(file, "nvlink_domain", 0);
  if (domain == 0) return 0;
  const int gpus = groups[0].type.gpu_count();
  for (const NodeGroup& group : groups) {
    if (group.type.gpu_count() != gpus) file.fail("nvlink_domain", "needs the same number of GPUs in every node");
    for (int gpu = 0; gpu < gpus; ++gpu) {
      if (!group.type.nvswitch_hop(gpu))
        file.fail("nvlink_domain", "needs every GPU on an NVSwitch; set intra_node to 'nvswitch'");
    }
  }
  const auto fills_nodes = [&](std::int64_t size) { return size % gpus == 0; };
  if (!fills_nodes(domain)) {
    file.fail("nvlink_domain", fmt::format("a domain holds whole nodes of {} GPUs; {}", gpus,
                                           input::nearest_counts(domain, kLargestNvlinkDomain, fills_nodes)));
  }
  return domain;
}

void check_sites(const ClusterSpec& spec) {
  if (!spec.fabric.has_sites() || spec.nvlink_domain == 0) return;
  const int nodes_per_domain = spec.nvlink_domain / spec.groups[0].type.gpu_count();
  if (spec.fabric.nodes_per_pod % nodes_per_domain != 0)
    spec.file.fail("nodes_per_site", fmt::format("a site holds whole NVLink domains of {} nodes", nodes_per_domain));
}

}  // namespace

input::Object cluster_presets() {
  return input::Object::parse(
#include "clusters.json.inc"
      , "cluster presets");
}

OpenedCluster open_or_import(const std::string& argument, const std::string& gpu) {
  std::error_code ignored;
  const bool is_whole = input::is_inline(argument) || std::filesystem::exists(argument, ignored);
  const std::size_t colon = is_whole ? std::string::npos : argument.rfind(':');
  const std::string name = argument.substr(0, colon);
  const auto with_nodes = [&](const input::Object& file) {
    if (colon == std::string::npos) return file;
    return file.with_text("nodes", argument.substr(colon + 1), "--cluster " + input::printable(argument) + ": nodes");
  };
  const auto as_written = [&](const input::Object& file) {
    return OpenedCluster{with_nodes(gpu.empty() ? file : file.with("gpu", gpu, "--gpu"))};
  };
  const input::Object presets = cluster_presets();
  if (!input::names_a_file(name, presets))
    return as_written(input::look_up(presets, name, "file or preset", "--cluster"));
  const bool is_json = input::is_inline(name) || name.ends_with(".json") || name.ends_with(".json.gz");
  if (is_json) return as_written(input::Object::load(name));

  const std::string text = input::read_file(name, kLargestTopologyFile);
  Survey survey;
  if (!add_to_survey(survey, text, name)) {
    if (text.find('{') == std::string::npos) refuse_format(name, "a cluster file in JSON");
    return as_written(input::Object::parse(text, name));
  }
  const Imported imported = assemble(survey, {gpu, with_nodes(input::Object()).count("nodes", {1, kMostGpus}, 0)});
  return {imported.file, imported};
}

input::Object open_cluster(const std::string& argument, const std::string& gpu, std::vector<std::string>& warnings) {
  const OpenedCluster opened = open_or_import(argument, gpu);
  if (!opened.imported) return opened.file;
  require_model(*opened.imported);
  warnings.insert(warnings.end(), opened.imported->warnings.begin(), opened.imported->warnings.end());
  warnings.push_back(fmt::format("{}: what it does not say is assumed; `hopcast topology` lists the assumptions",
                                 opened.file.source()));
  return opened.file;
}

input::Object open_cluster(const std::string& argument) {
  std::vector<std::string> warnings;
  return open_cluster(argument, "", warnings);
}

Cluster read_cluster(const input::Object& file) {
  const input::Object catalogue = gpu_catalogue();
  ClusterSpec spec = {.name = file.text("name", file.source()), .file = file};
  std::vector<input::Object> nodes = {file};
  input::Object filled = file;
  if (file.has("node_types")) {
    if (file.has("nodes")) file.fail("nodes", "with node_types, each type has its own count of nodes");
    file.allow_only(kClusterKeys.names());
    nodes = file.objects("node_types");
    if (nodes.empty() || nodes.size() > kMostNodeTypes)
      file.fail("node_types", fmt::format("list 1 to {} types of node", kMostNodeTypes));
    // The first type's usual machine gives the defaults of the network.
    filled = file.over(add_group(spec, nodes[0], {"name"}, catalogue));
    for (std::size_t i = 1; i < nodes.size(); ++i) add_group(spec, nodes[i], {"name"}, catalogue);
  } else {
    filled = add_group(spec, file, kClusterKeys.names(), catalogue);
  }
  spec.fabric = read_fabric(filled, spec.groups[0].type.nic_count());
  spec.whole_nvlink_domain = read_nvlink_domain(filled, spec.groups);
  spec.nvlink_domain = segment_of(spec.whole_nvlink_domain, spec.groups);
  check_sites(spec);

  Cluster cluster(std::move(spec));
  cluster.set_flaws(read_flaws(file, cluster));
  check_reachable(cluster, nodes);
  return cluster;
}

Cluster with_node_count(const Cluster& cluster, int nodes) {
  ClusterSpec spec = cluster.spec();
  if (spec.groups.size() > 1) spec.file.fail("node_types", "only a cluster with one type of node can be resized");
  // A domain that the caller has changed is taken to be a whole one.
  if (spec.nvlink_domain != segment_of(spec.whole_nvlink_domain, spec.groups))
    spec.whole_nvlink_domain = spec.nvlink_domain;

  spec.file = spec.file.with("nodes", std::to_string(nodes), "the search's nodes");
  spec.groups[0].count = kNodeKeys.count(spec.file, "nodes");
  check_size(spec, spec.file);
  spec.nvlink_domain = segment_of(spec.whole_nvlink_domain, spec.groups);
  check_sites(spec);
  Cluster sized(std::move(spec));
  const input::Object& file = sized.spec().file;
  check_reachable(sized, {file});

  // GPUs and the links of nodes keep their numbers, and the fabric's uplinks do not.
  const Flaws& flaws = cluster.flaws();
  if (flaws.gpu_speeds.lower_bound(sized.gpu_count()) != flaws.gpu_speeds.end())
    file.fail("slow_gpus", fmt::format("a slow GPU lies beyond the first {} nodes", nodes));
  if (flaws.wire_shares.lower_bound(std::min(cluster.uplink_wire(0), sized.uplink_wire(0))) != flaws.wire_shares.end())
    file.fail("degraded_links", fmt::format("a degraded link lies beyond the first {} nodes", nodes));
  sized.set_flaws(flaws);
  return sized;
}

input::KeyTable cluster_key_table() { return kClusterKeys; }

input::KeyTable node_key_table() { return kNodeKeys; }

}  // namespace hopcast::topology
