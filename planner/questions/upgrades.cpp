#include "hopcast/planner/questions/upgrades.hpp"

#include <algorithm>
#include <functional>

#include <tbb/parallel_for.h>

namespace hopcast::planner {
namespace {

using topology::LinkKind;

struct Change {
  std::string resource;
  std::vector<LinkKind> links;
  void (*of_gpu)(topology::Gpu&) = nullptr;
  bool of_host = false;
  bool mends = false;
};

topology::Cluster changed_cluster(const topology::Cluster& cluster, const Change& change) {
  const auto doubles = [&](LinkKind kind) { return std::ranges::count(change.links, kind) > 0; };
  topology::ClusterSpec spec = cluster.spec();
  for (topology::NodeGroup& group : spec.groups) {
    topology::NodeSpec node = group.type.spec();
    for (topology::Link& link : node.links) {
      if (!doubles(link.kind)) continue;
      link.rate = link.rate * 2;
      link.pcie.tags *= 2;
    }
    for (topology::Device& device : node.devices) {
      if (doubles(LinkKind::port)) device.port_rate = device.port_rate * 2;
      if (doubles(LinkKind::nvlink)) device.gpu.nvlink_rate = device.gpu.nvlink_rate * 2;
      if (change.of_gpu != nullptr) change.of_gpu(device.gpu);
    }
    group.type = topology::NodeType(std::move(node), spec.name);
  }
  if (doubles(LinkKind::leaf)) spec.fabric.oversubscription = std::max(1.0, spec.fabric.oversubscription / 2);
  if (doubles(LinkKind::pod)) spec.fabric.pod_oversubscription = std::max(1.0, spec.fabric.pod_oversubscription / 2);
  if (doubles(LinkKind::site)) spec.fabric.site_rate = spec.fabric.site_rate * 2;
  topology::Cluster changed(std::move(spec));
  if (!change.mends) changed.set_flaws(cluster.flaws());
  return changed;
}

cost_models::Profile with_faster_host(cost_models::Profile profile, const traces::Framework& framework) {
  const input::Names of_training = {"host.launch_us", "host.collective_us", "host.pass_us", "host.routing_us"};
  for (const std::string_view name : framework.is_engine ? input::Names{"serving.launch_us"} : of_training) {
    const std::size_t index = profile.index_of(name, framework.constants);
    profile.set(index, profile.constants()[index].value / 2, profile.constants()[index].basis);
  }
  return profile;
}

// Sustained arithmetic grows as the root of the power.
void double_arithmetic(topology::Gpu& gpu) {
  gpu.fp16_flops *= 2;
  gpu.fp8_flops *= 2;
  gpu.fp4_flops *= 2;
  gpu.watts *= 4;
}

std::vector<Change> changes_for(const Scenario& scenario, const Replay& step) {
  const auto is_used = [&](LinkKind kind) {
    return std::ranges::count(step.links, link_name(scenario.cluster, kind), &LinkUse::kind) > 0;
  };
  std::vector<Change> changes = {
      {"GPU arithmetic", {}, double_arithmetic},
      {"GPU memory bandwidth", {}, [](topology::Gpu& gpu) { gpu.memory_rate = gpu.memory_rate * 2; }},
      {.resource = "host CPU speed", .of_host = true}};
  for (const LinkKind kind :
       {LinkKind::nvlink, LinkKind::c2c, LinkKind::socket, LinkKind::memory, LinkKind::port, LinkKind::site}) {
    if (is_used(kind)) changes.push_back({std::string(link_name(scenario.cluster, kind)) + " bandwidth", {kind}});
  }
  // A new generation of PCIe brings new host bridges, and a NIC is often as fast as its slot.
  if (is_used(LinkKind::pcie)) changes.push_back({"PCIe and its bridges", {LinkKind::pcie, LinkKind::host_bridge}});
  if (is_used(LinkKind::pcie) && is_used(LinkKind::port))
    changes.push_back({"NICs and PCIe together", {LinkKind::port, LinkKind::pcie, LinkKind::host_bridge}});
  const topology::FabricSpec& fabric = scenario.cluster.spec().fabric;
  if (is_used(LinkKind::leaf) && fabric.oversubscription > 1) changes.push_back({"leaf uplinks", {LinkKind::leaf}});
  if (is_used(LinkKind::pod) && fabric.pod_oversubscription > 1) changes.push_back({"pod uplinks", {LinkKind::pod}});
  const topology::Flaws& flaws = scenario.cluster.flaws();
  if (flaws.links > 0 || !flaws.gpu_speeds.empty()) changes.push_back({.resource = "mending the flaws", .mends = true});
  return changes;
}

}  // namespace

std::vector<Upgrade> rank_upgrades(const Scenario& scenario, const Prediction& present, Fidelity fidelity) {
  const std::vector<Change> changes = changes_for(scenario, present.step);
  std::vector<Upgrade> upgrades(changes.size());
  tbb::parallel_for(std::size_t(), changes.size(), [&](std::size_t index) {
    const Change& change = changes[index];
    Scenario changed = scenario;
    changed.cluster = changed_cluster(scenario.cluster, change);
    if (change.of_host) changed.profile = with_faster_host(scenario.profile, present.job.framework);
    const cost_models::Platform platform(changed.cluster, changed.profile);
    upgrades[index] = {change.resource, predict(changed, platform, present.job, fidelity, false).step.time};
  });
  std::ranges::stable_sort(upgrades, {}, &Upgrade::step);
  return upgrades;
}

}  // namespace hopcast::planner
