#include "hopcast/validate/doctor/builds.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/short_form.hpp"
#include "hopcast/topology/spans_network.hpp"
#include "hopcast/validate/doctor/suspects.hpp"
#include "hopcast/validate/logs/machine.hpp"

namespace hopcast::validate {
namespace {

// The priors are judgements of how often such a machine is sold, not counts. One with half the usual network is
// commoner than any one fault that would halve it, and one with less is rarer.
double network_prior(double share_of_usual) {
  const double halvings = -std::log2(share_of_usual);
  return halvings < 0.5 ? 0.5 : halvings < 1.5 ? 2 : halvings < 2.5 ? 0.04 : 0.02;
}

void add_networks(std::vector<Build>& builds, const std::vector<Log>& logs, const topology::Cluster& cluster) {
  const topology::NodeType& node = cluster.type({});
  if (node.nic_count() == 0) return;
  const bool is_ethernet = cluster.spec().fabric.network == topology::Network::tcp;
  const int usual_gbps = static_cast<int>(std::lround(node.nic_rate(0) / sim::gigabits_per_second(1)));
  const std::set rates =
      is_ethernet ? std::set{1, 10, 25, 100, usual_gbps} : std::set{25, 100, 200, 400, 800, usual_gbps};
  for (const int gbps : rates) {
    for (const int nics : std::set{1, 2, 4, node.nic_count()}) {
      if (nics > std::max(node.nic_count(), is_ethernet ? 1 : 2 * node.gpu_count())) continue;
      const bool has_fewer = nics < node.nic_count();
      if (has_fewer && (gbps > usual_gbps || is_ruled_out({Cause::few_nics, nics}, logs))) continue;
      Build build = {.prior = network_prior(1.0 * gbps * nics / (usual_gbps * node.nic_count()))};
      if (gbps != usual_gbps) build.keys.emplace_back("nic_gbps", std::to_string(gbps));
      if (nics != node.nic_count()) build.keys.emplace_back("nics_per_node", std::to_string(nics));
      // A buyer keeps a NIC for each GPU a little more often than the rate, and seldom changes both.
      if (nics != node.nic_count()) build.prior *= gbps == usual_gbps ? 0.7 : 0.4;
      build.what = fmt::format("{} NIC{} of {} Gb/s in each node", nics, nics == 1 ? "" : "s", gbps);
      if (!build.keys.empty()) builds.push_back(std::move(build));
    }
  }
  if (is_ethernet)
    builds.push_back({"InfiniBand or RoCE at 100 Gb/s", {{"network", "infiniband"}, {"nic_gbps", "100"}}});
}

void add_nvlink_wirings(std::vector<Build>& builds, const topology::NodeType& node) {
  constexpr int kMeshGpus = 4;
  const bool has_nvlink = !node.nvlink_route(0, 1).hops.empty();
  if (node.nvswitch_hop(0) && node.gpu_count() <= kMeshGpus) {
    Build mesh = {
        "boards of four GPUs joined directly, with no NVSwitch", {{"intra_node", "nvlink-direct"}}, kUsualBuildPrior};
    if (node.gpu_count() < kMeshGpus) {
      mesh.keys.emplace_back("gpus_per_node", std::to_string(kMeshGpus));
      mesh.prior = 2;
    }
    builds.push_back(std::move(mesh));
  }
  if (!has_nvlink && node.gpu(0).nvlinks > 0)
    builds.push_back({"NVLink bridges between neighbouring cards", {{"intra_node", "nvlink-bridge"}}, 2});
}

void add_pcie_wirings(std::vector<Build>& builds, const topology::NodeType& node, const std::string& wiring) {
  if (wiring == "nvlink-bridge") builds.push_back({"cards with no NVLink bridges", {{"intra_node", "pcie"}}, 2});
  if (!node.spec().p2p) builds.push_back({"a driver that allows P2P", {{"p2p", "true"}}, 0.5});
  for (const int per_switch : {0, 2, 4}) {
    for (const int sockets : {1, 2}) {
      if (per_switch * sockets > node.gpu_count()) continue;
      const std::string slots =
          per_switch == 0 ? "no PCIe switches" : fmt::format("{} GPUs on each PCIe switch", per_switch);
      builds.push_back(
          {fmt::format("a host with {}, and GPUs on {}", slots, sockets == 1 ? "one socket" : "two sockets"),
           {{"gpus_per_switch", std::to_string(per_switch)}, {"cpu_sockets", std::to_string(sockets)}}});
    }
  }
}

// No log can tell these from links that trained down, which a buyer would want to hear of first.
void add_slower_slots(std::vector<Build>& builds, const topology::NodeType& node) {
  const topology::Link& link =
      node.link(node.host_route(node.gpu_device(0), node.memory_of(node.gpu_device(0))).hops[0]);
  constexpr int kOldestGeneration = 3;
  constexpr double kPrior = 0.03;
  if (link.kind != topology::LinkKind::pcie) return;
  const int generation = link.pcie.generation;
  const std::string half_width = fmt::format("gen{} x{}", generation, std::max(1, link.pcie.lanes / 2));
  builds.push_back({fmt::format("PCIe slots of {}", half_width), {{"pcie", half_width}}, kPrior});
  for (int older = generation - 1; older >= kOldestGeneration; --older) {
    const std::string slot = fmt::format("gen{} x{}", older, link.pcie.lanes);
    builds.push_back({fmt::format("a host with PCIe {}", slot), {{"pcie", slot}}, kPrior});
  }
}

}  // namespace

std::vector<Build> builds_for(const std::vector<Log>& logs, bool keeps_stated) {
  std::vector<Build> builds;
  const auto is_short_form = [](const Log& log) {
    return log.description && !log.description->has("devices") && !log.description->has("node_types");
  };
  if (!std::ranges::all_of(logs, is_short_form)) return builds;
  const Log& largest = *std::ranges::max_element(logs, {}, [](const Log& log) { return log.cluster.gpu_count(); });
  const topology::Cluster& cluster = largest.cluster;
  const topology::NodeType& node = cluster.type({});
  if (spans_network(cluster) && has_collectives(largest.recording)) add_networks(builds, logs, cluster);
  if (node.gpu_count() > 1) {
    add_nvlink_wirings(builds, node);
    const std::string wiring =
        topology::with_usual_machine(*largest.description, topology::gpu_catalogue()).text("intra_node");
    if (wiring == "pcie" || wiring == "nvlink-bridge") add_pcie_wirings(builds, node, wiring);
  }
  add_slower_slots(builds, node);
  const auto is_stated = [&](const auto& key) {
    return key.first != "gpus_per_node" &&
           std::ranges::any_of(logs, [&](const Log& log) { return log.description->has(key.first); });
  };
  std::erase_if(builds, [&](const Build& build) { return keeps_stated && std::ranges::any_of(build.keys, is_stated); });
  return builds;
}

topology::Cluster built_as(const Log& log, const Build& build) {
  input::Object file = log.description.value();
  for (const auto& [key, value] : build.keys) file = file.with(key, value, log.source);
  topology::Cluster cluster = topology::read_cluster(with_own_nics(file, log.recording));
  const int gpus = log.cluster.type({}).gpu_count();
  if (gpus < cluster.type({}).gpu_count()) cluster = with_first_gpus(cluster, gpus);
  for (const Fault& fault : log.stated_faults) cluster = with_fault(cluster, fault);
  return cluster;
}

}  // namespace hopcast::validate
