#include "hopcast/validate/doctor/inspection.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

namespace hopcast::validate {
namespace {

using topology::DeviceId;
using topology::LinkKind;
using topology::NodeType;

// Devices with the same complaint share a finding.
using Complaints = std::map<std::pair<Cause, std::string>, std::set<std::string>>;

int nvlinks_of(const NodeType& node, int gpu) {
  int count = 0;
  for (const topology::Link& link : node.spec().links) {
    if (link.a == node.gpu_device(gpu) || link.b == node.gpu_device(gpu)) count += link.nvlinks;
  }
  return count;
}

// From a card up towards its memory, as far as the two nodes have PCIe links to compare.
void compare_uplinks(Complaints& complaints, const NodeType& found, DeviceId card, const NodeType& sound,
                     DeviceId like) {
  const std::vector<topology::Hop>& hops = found.host_route(card, found.memory_of(card)).hops;
  const std::vector<topology::Hop>& others = sound.host_route(like, sound.memory_of(like)).hops;
  for (std::size_t level = 0; level < std::min(hops.size(), others.size()); ++level) {
    const topology::Link& link = found.link(hops[level]);
    const topology::Link& best = sound.link(others[level]);
    if (link.kind != LinkKind::pcie || best.kind != LinkKind::pcie || link.rate > best.rate * 0.9) continue;
    complaints[{Cause::slow_pcie,
                fmt::format("the PCIe link runs at {}, not {}", to_string(link.pcie), to_string(best.pcie))}]
        .insert(input::printable(found.spec().devices[found.target(hops[level].reversed())].name));
  }
}

bool lacks_p2p(const NodeType& found, const NodeType& sound) {
  for (int a = 0; a < found.gpu_count(); ++a) {
    for (int b = 0; b < a; ++b) {
      const auto flag =
          found.nvlink_route(a, b).hops.empty() ? &topology::NodeSpec::p2p : &topology::NodeSpec::nvlink_p2p;
      if (sound.spec().*flag && !(found.spec().*flag)) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Finding> inspect(const topology::Cluster& found, const topology::Cluster& sound) {
  const NodeType& node = found.type({});
  const NodeType& best = sound.type({});
  std::vector<Finding> findings;
  const auto add_if = [&](bool shows, Cause cause) {
    if (shows) findings.push_back({cause, describe(Fault{cause})});
  };
  const bool has_nics = node.nic_count() > 0;
  const bool on_sockets = found.spec().fabric.network == topology::Network::tcp;
  add_if(lacks_p2p(node, best), Cause::p2p_off);
  add_if(node.spec().acs && !best.spec().acs, Cause::acs);
  add_if(has_nics && !on_sockets && !node.spec().gpudirect && best.spec().gpudirect, Cause::gpudirect_off);
  add_if(has_nics && on_sockets && best.nic_count() > 0 && sound.spec().fabric.network != topology::Network::tcp,
         Cause::tcp);
  if (has_nics && node.nic_count() < best.nic_count())
    findings.push_back(
        {Cause::few_nics, fmt::format("the node shows {} of its {} NICs", node.nic_count(), best.nic_count())});

  Complaints complaints;
  for (int gpu = 0; gpu < std::min(node.gpu_count(), best.gpu_count()); ++gpu) {
    if (const int links = nvlinks_of(node, gpu); links < nvlinks_of(best, gpu)) {
      complaints[{Cause::missing_nvlink, fmt::format("only {} of {} {} are up", links, nvlinks_of(best, gpu),
                                                     is_amd(node.gpu(gpu).generation) ? "xGMI links" : "NVLinks")}]
          .insert(input::printable(node.spec().devices[node.gpu_device(gpu)].name));
    }
    compare_uplinks(complaints, node, node.gpu_device(gpu), best, best.gpu_device(gpu));
  }
  for (int nic = 0; nic < node.nic_count() && node.nic_count() == best.nic_count(); ++nic)
    compare_uplinks(complaints, node, node.nic_device(nic), best, best.nic_device(nic));
  for (const auto& [complaint, devices] : complaints)
    findings.push_back({complaint.first, fmt::format("{}: {}", fmt::join(devices, ", "), complaint.second)});
  return findings;
}

}  // namespace hopcast::validate
