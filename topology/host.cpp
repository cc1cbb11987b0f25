#include "hopcast/topology/host.hpp"

#include <cmath>

#include <fmt/core.h>

#include "hopcast/topology/node.hpp"

namespace hopcast::topology {
namespace {

int newest_pcie(const input::Object& host) { return host.count("newest_pcie", {1, 6}); }

// The oldest that has the generation, or else the newest.
std::string usual_family(CpuVendor vendor, int pcie_generation) {
  const input::Object hosts = host_catalogue();
  std::string family;
  for (const std::string& name : hosts.keys()) {
    const input::Object host = hosts.object(name);
    if (host.text("cpu_vendor") != name_of(vendor) || !host.flag("is_usual", false)) continue;
    family = name;
    if (newest_pcie(host) >= pcie_generation) break;
  }
  return family;
}

}  // namespace

input::Object host_catalogue() {
  static const input::Object catalogue = input::Object::parse(
#include "hosts.json.inc"
      , "CPU catalogue");
  return catalogue;
}

input::Object with_host(const input::Object& node) {
  if (node.has("cpu")) return node.over(input::look_up(host_catalogue(), node.text("cpu"), "CPU", node.where("cpu")));

  const int generation = read_pcie(node).generation;
  const std::string family =
      usual_family(node.choice<CpuVendor>("cpu_vendor", kCpuVendorNames, CpuVendor::intel), generation);
  input::Object host = host_catalogue().object(family).with_text("cpu", family, "the default");
  // A generation that no CPU has yet is taken to come with host bridges that keep up with it.
  if (const int ahead = generation - newest_pcie(host); ahead > 0) {
    const double gb_s = std::ldexp(host.number("host_bridge_gb_s", {0.1, 1e5}), ahead);
    host = host.with("host_bridge_gb_s", fmt::format("{}", gb_s), "the default");
  }
  return node.over(host);
}

}  // namespace hopcast::topology
