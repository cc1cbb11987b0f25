#include "hopcast/validate/doctor/faults.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace hopcast::validate {
namespace {

using topology::Cluster;
using topology::DeviceKind;
using topology::Link;
using topology::NodeSpec;
using topology::NodeType;

bool slows_one_node(Cause cause) {
  return cause == Cause::slow_node || cause == Cause::slow_pair || cause == Cause::slow_leaf;
}

void scale(Link& link, double share) { link.rate = link.rate * share; }

void drop_nvlinks(NodeSpec& spec, const NodeType& type, const Fault& fault) {
  const topology::Hop hop =
      fault.peer ? type.nvlink_route(*fault.gpu, *fault.peer).hops.at(0) : type.nvswitch_hop(*fault.gpu).value();
  Link& link = spec.links[hop.link];
  scale(link, 1 - 1.0 * fault.count / link.nvlinks);
  link.nvlinks -= fault.count;
  if (link.nvlinks <= 0) spec.links.erase(spec.links.begin() + hop.link);
}

// Without the devices of a kind that `is_kept` refuses by their numbers.
template <class Predicate>
NodeSpec thinned(const NodeSpec& whole, DeviceKind kind, Predicate is_kept) {
  NodeSpec part = whole;
  part.devices.clear();
  part.links.clear();
  std::vector<topology::DeviceId> ids;
  ids.reserve(whole.devices.size());
  int number = 0;
  for (const topology::Device& device : whole.devices)
    ids.push_back(device.kind == kind && !is_kept(number++) ? -1 : part.add(device));
  for (Link link : whole.links) {
    link.a = ids[link.a];
    link.b = ids[link.b];
    if (link.a >= 0 && link.b >= 0) part.links.push_back(link);
  }
  return part;
}

void scale_links(NodeSpec& spec, topology::LinkKind kind, double share) {
  for (Link& link : spec.links) {
    if (link.kind == kind) scale(link, share);
  }
}

// What joins the GPUs of a node: its NVLinks, if it has any.
void scale_peer_links(NodeSpec& spec, double share) {
  const bool has_nvlink = std::ranges::count(spec.links, topology::LinkKind::nvlink, &Link::kind) > 0;
  if (has_nvlink) return scale_links(spec, topology::LinkKind::nvlink, share);
  scale_links(spec, topology::LinkKind::pcie, share);
  scale_links(spec, topology::LinkKind::host_bridge, share);
}

NodeSpec changed_node(const NodeType& type, const Fault& fault) {
  NodeSpec spec = type.spec();
  if (fault.is_spread)
    return thinned(spec, DeviceKind::nic, [&](int nic) { return nic * fault.count % type.nic_count() < fault.count; });
  const auto uplink = [&](int gpu) {
    return type.host_route(type.gpu_device(gpu), type.memory_of(type.gpu_device(gpu))).hops[0];
  };
  if (fault.cause == Cause::p2p_off) spec.p2p = spec.nvlink_p2p = false;
  if (fault.cause == Cause::fabric_manager) spec.nvlink_p2p = false;
  // To be translated, every access to a peer must go up to the CPU, where it waits for the IOMMU.
  if (fault.cause == Cause::acs || fault.cause == Cause::iommu) spec.acs = true;
  if (fault.cause == Cause::iommu) scale_links(spec, topology::LinkKind::host_bridge, fault.share);
  if (fault.cause == Cause::gpudirect_off) spec.gpudirect = false;
  if (fault.cause == Cause::missing_nvlink) drop_nvlinks(spec, type, fault);
  for (int gpu = 0; gpu < type.gpu_count() && fault.cause == Cause::slow_pcie; ++gpu) {
    Link& link = spec.links[uplink(gpu).link];
    if (fault.gpu.value_or(gpu) == gpu && link.kind == topology::LinkKind::pcie) scale(link, fault.share);
  }
  if (fault.cause == Cause::slow_pair && fault.gpu) {
    const std::vector<topology::Hop>& direct = type.nvlink_route(*fault.gpu, *fault.peer).hops;
    scale(spec.links[(direct.empty() ? uplink(*fault.gpu) : direct[0]).link], fault.share);
  } else if (!fault.is_of_network) {
    scale_peer_links(spec, fault.share);
  } else if (slows_one_node(fault.cause) || fault.cause == Cause::regression) {
    for (int nic = 0; nic < type.nic_count() && (fault.count == 0 || nic < fault.count); ++nic)
      spec.devices[type.nic_device(nic)].port_rate = type.spec().devices[type.nic_device(nic)].port_rate * fault.share;
  }
  return spec;
}

Cluster with_hidden_fault(Cluster cluster, const Fault& fault) {
  topology::Flaws flaws = cluster.flaws();
  for (int nic = 0; nic < cluster.type({}).nic_count() && (fault.count == 0 || nic < fault.count); ++nic) {
    for (const bool outgoing : {true, false}) flaws.wire_shares[cluster.port_wire({}, nic, outgoing)] = fault.share;
    ++flaws.links;
  }
  cluster.set_flaws(flaws);
  return cluster;
}

std::string gpu_name(const Fault& fault) {
  const std::string gpu = fault.is_located ? fmt::format("gpu{}", *fault.gpu) : "one GPU";
  return fault.hosts.empty() ? gpu : gpu + " of " + input::printable(fault.hosts[0]);
}

// "a, b, c and 13 more"
std::string host_names(const std::vector<std::string>& hosts, std::string_view conjunction) {
  constexpr std::size_t kMostNamed = 16;
  const std::size_t named = hosts.size() > kMostNamed ? kMostNamed - 1 : hosts.size();
  std::vector<std::string> parts;
  for (std::size_t index = 0; index < named; ++index) parts.push_back(input::printable(hosts[index]));
  if (named < hosts.size()) parts.push_back(fmt::format("{} more", hosts.size() - named));
  if (parts.size() == 1) return parts[0];
  return fmt::format("{} {} {}", fmt::join(parts.begin(), parts.end() - 1, ", "), conjunction, parts.back());
}

std::string slow_node_text(const Fault& fault, const std::string& rate) {
  const std::string node = fault.hosts.empty()       ? "one node"
                           : fault.hosts.size() == 1 ? host_names(fault.hosts, "")
                                                     : "one of " + host_names(fault.hosts, "and");
  if (!fault.is_of_network) return fmt::format("the GPUs of {} reach each other at {} the others' rate", node, rate);
  return fmt::format("{}{} reaches the network at {} its rate", fault.count == 1 ? "a NIC of " : "", node, rate);
}

}  // namespace

Cluster with_fault(const Cluster& cluster, const Fault& fault) {
  if (fault.is_hidden) return with_hidden_fault(cluster, fault);
  topology::ClusterSpec spec = cluster.spec();
  const bool is_of_one_node = fault.gpu || slows_one_node(fault.cause);
  if (is_of_one_node && spec.groups[0].count > 1) {
    --spec.groups[0].count;
    spec.groups.insert(spec.groups.begin(), {spec.groups[0].type, 1});
  }
  for (std::size_t group = 0; group < (is_of_one_node ? 1 : spec.groups.size()); ++group)
    spec.groups[group].type = NodeType(changed_node(spec.groups[group].type, fault), spec.name);

  if (fault.cause == Cause::tcp) {
    spec.file = spec.file.with("nccl_env.NCCL_NET", "Socket", "doctor")
                    .with("nccl_env.NCCL_SOCKET_IFNAME", fault.count == 1 ? "eth0" : "ib", "doctor");
  }
  if (fault.cause == Cause::few_nics && fault.count > 0 && !fault.is_spread) {
    const std::vector<std::string> nics(fault.count, "mlx5_0");
    spec.file = spec.file.with("nccl_env.NCCL_IB_HCA", fmt::format("{}", fmt::join(nics, ",")), "doctor");
  }
  Cluster faulty(std::move(spec));
  topology::Flaws flaws = cluster.flaws();
  // Without one of its links, a cluster numbers the rest anew.
  if (faulty.uplink_wire(0) != cluster.uplink_wire(0)) flaws.wire_shares.clear();
  faulty.set_flaws(flaws);
  return faulty;
}

Cluster with_first_gpus(const Cluster& cluster, int gpus) {
  topology::ClusterSpec spec = cluster.spec();
  const NodeSpec part = thinned(cluster.type({}).spec(), DeviceKind::gpu, [&](int gpu) { return gpu < gpus; });
  spec.groups = {{NodeType(part, spec.name), cluster.node_count()}};
  spec.nvlink_domain = spec.nvlink_domain / cluster.type({}).gpu_count() * gpus;
  return Cluster(std::move(spec));
}

std::string describe(const Fault& fault, std::string_view peer_links) {
  const std::string rate = fmt::format("about {:.0f}% of", 100 * fault.share);
  const auto host = [&](std::size_t index) { return input::printable(fault.hosts[index]); };
  switch (fault.cause) {
    case Cause::p2p_off:
      return "P2P is off, so copies between GPUs bounce through host memory";
    case Cause::missing_nvlink:
      return fmt::format("{} lacks {} of its {}{}", gpu_name(fault), fault.count, peer_links,
                         fault.peer && fault.is_located ? fmt::format(" to gpu{}", *fault.peer) : "");
    case Cause::slow_pcie:
      return fmt::format("the PCIe link of {} is narrow or slow, at 1/{:.0f} of its rate",
                         fault.gpu ? gpu_name(fault) : "every GPU", 1 / fault.share);
    case Cause::acs:
      return "ACS sends traffic between the devices of a PCIe switch up to the CPU";
    case Cause::gpudirect_off:
      return "GPUDirect RDMA is off, so network traffic is staged in host memory";
    case Cause::tcp:
      return "NCCL has fallen back to TCP sockets";
    case Cause::few_nics:
      return fmt::format("NCCL uses only {} of each node's NICs", fault.count);
    case Cause::slow_node:
      return slow_node_text(fault, rate);
    case Cause::slow_leaf:
      return fmt::format("{} ({}) reach the other nodes at {} their rate",
                         fault.leaf.empty()
                             ? fmt::format("{} nodes that seem to share a leaf switch", fault.hosts.size())
                             : "the nodes of the leaf switch " + input::printable(fault.leaf),
                         host_names(fault.hosts, "and"), rate);
    case Cause::iommu:
      return "the IOMMU translates the traffic between PCIe devices, which ACS sends up to it";
    case Cause::latency:
      return fmt::format("every call takes about {} too long, as when CPU binding starves NCCL's threads",
                         to_string(fault.delay));
    case Cause::fabric_manager:
      return "the fabric manager has not set up the NVSwitches, so the GPUs reach each other over PCIe";
    case Cause::wrong_values:
      return "the results are wrong";
    case Cause::nccl_error:
      return "NCCL failed";
    case Cause::regression:
      return fmt::format("the links have fallen to {} their earlier rate", rate);
    default:
      return fault.gpu ? fmt::format("gpu{} and gpu{} reach each other at {} their rate", *fault.gpu, *fault.peer, rate)
                       : fmt::format("{} and {} reach each other at {} their rate", host(0), host(1), rate);
  }
}

// After the troubleshooting chapters of NCCL's user guide.
Remedy remedy_for(Cause cause) {
  constexpr std::array<Remedy, kCauseNames.size()> kRemedies = {{
      // Cause::p2p_off
      {"`nvidia-smi topo -p2p r` shows OK for every pair that has P2P, and NCCL_DEBUG=INFO shows \"via P2P\".",
       "Unset NCCL_P2P_DISABLE, boot with iommu=pt, and on an NVSwitch board start nvidia-fabricmanager. GeForce cards "
       "have no P2P over PCIe with the stock driver."},
      // Cause::missing_nvlink
      {"`nvidia-smi nvlink --status` lists each link, and marks any that is inactive. For AMD's xGMI links, see "
       "`rocm-smi --showtopo`.",
       "Reset the GPU and read the kernel log for Xid errors. Reseat a bridge; if a board's link stays down, have it "
       "serviced."},
      // Cause::slow_pcie
      {"`sudo lspci -vv` under load: LnkSta should match LnkCap. "
       "nvbandwidth's host_to_device_memcpy_ce shows each GPU's rate.",
       "Reseat the card and its riser, and check the slot's width and generation in the BIOS. If it was built so, say "
       "that with --set cluster.pcie."},
      // Cause::acs
      {"`sudo lspci -vv | grep ACSCtl` shows ReqRedir+ on a switch's ports.",
       "Turn ACS off in the BIOS, or with `setpci -s PORT ECAP_ACS+0x6.w=0000` on each switch port. A virtual machine "
       "needs it, so enable ATS on the NICs there."},
      // Cause::gpudirect_off
      {"NCCL_DEBUG=INFO shows GDRDMA on each network channel that uses it.",
       "Load nvidia-peermem, or use a driver and kernel with DMA-BUF. Set NCCL_NET_GDR_LEVEL if the NIC is not on the "
       "GPU's switch."},
      // Cause::tcp
      {"NCCL_DEBUG=INFO shows \"Using network Socket\".",
       "Give the job the RDMA devices (/dev/infiniband) and the network's NCCL plugin, and unset NCCL_IB_DISABLE. If "
       "there is only Ethernet, say that with --set cluster.network=tcp."},
      // Cause::few_nics
      {"NCCL_DEBUG=INFO lists the NICs after \"NET/IB : Using\", and `ibstat` shows which are active.",
       "Name every NIC in NCCL_IB_HCA, or unset it; pass them all into the container, and bring up any port that is "
       "down."},
      // Cause::slow_node
      {"Run the same test on pairs of nodes, and give all the logs: only those with that node are slow.",
       "Check its ports' rates and error counters (ibstat, mlxlink), its cables and its NICs' PCIe links, and leave it "
       "out of jobs until then."},
      // Cause::slow_pair
      {"Measure each of the two with a third: only the pair itself is slow.",
       "Between nodes, check the switch links on their route (ibdiagnet). Between GPUs, check Resizable BAR, the IOMMU "
       "and ACS."},
      // Cause::iommu
      {"`sudo dmesg | grep -i iommu` shows \"Default domain type: Translated\", and `sudo lspci -vv | grep ACSCtl` "
       "shows SrcValid+.",
       "On bare metal, turn off VT-d or AMD-Vi and ACS in the BIOS, or boot with iommu=pt. A virtual machine needs "
       "ATS. Until then, NCCL_P2P_DISABLE=1 goes round it between GPUs."},
      // Cause::latency
      {"`mpirun --report-bindings` or `srun --cpu-bind=verbose` should give each GPU two or more cores near it, and "
       "`cpupower frequency-info` the performance governor. `ib_write_lat` shows whether the network is at fault.",
       "Launch with --bind-to numa or none, or srun's --cpus-per-task; lift the container's CPU limit, keep other "
       "work off those cores, and turn off deep sleep states."},
      // Cause::fabric_manager
      {"`systemctl status nvidia-fabricmanager`; from Hopper on, `nvidia-smi -q` shows Fabric State: Completed.",
       "Install the fabric manager of exactly the driver's version. Stop it, reset the GPUs with `nvidia-smi -r`, and "
       "start it again."},
      // Cause::slow_leaf
      {"Pairs within the group are fast, and pairs that leave it are slow. `ibdiagnet` shows the switch's uplinks.",
       "Check that switch's uplinks for ports that are down or counting errors, and its routing."},
      // Cause::wrong_values
      {"Run it again with NCCL_P2P_DISABLE=1, then with NCCL_PROTO=Simple, and on each node alone, to see which path "
       "corrupts the data.",
       "Train nothing here until it passes. Turn off the IOMMU and ACS, unset NCCL_PROTO, look for Xid and ECC errors "
       "(`dmesg`, `dcgmi diag -r 3`), and update NCCL and the driver."},
      // Cause::regression
      {"Run both again on an idle machine, with NCCL_DEBUG=INFO. nvbandwidth, or logs of pairs of nodes, would show "
       "which link it is.",
       "Compare the driver, NCCL, the firmware and the clocks with what they were, and look at `nvidia-smi nvlink "
       "--status`, `lspci -vv` and `ibstat`."},
      // Cause::nccl_error
      {"The first NCCL WARN line of any rank, and `dmesg` on its host, show where it began.",
       "Run it on each node alone, and then on pairs, to find the node or the path. "
       "`ib_write_bw` between the two hosts tests a path without NCCL."},
  }};
  return kRemedies.at(static_cast<int>(cause));
}

}  // namespace hopcast::validate
