#include "hopcast/topology/wirings.hpp"

#include <utility>

#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::topology {
namespace {

using Setting = std::pair<std::string, std::string>;

bool depends_on_pcie(const NodeType& type) {
  for (int gpu = 1; gpu < type.gpu_count(); ++gpu) {
    if (type.nvlink_route(0, gpu).hops.empty() || !type.spec().nvlink_p2p) return true;
  }
  return false;
}

std::vector<Setting> open_settings(const input::Object& file, int gpus) {
  std::vector<Setting> settings;
  if (!file.has("gpus_per_switch") && !file.has("gpus_per_bridge")) {
    settings = {{"gpus_per_switch", "0"}, {"gpus_per_switch", "2"}, {"gpus_per_bridge", "2"}};
    if (gpus >= 4) settings.emplace_back("gpus_per_switch", "4");
  }
  if (!file.has("cpu") && !file.has("cpu_vendor"))
    settings.insert(settings.end(), {{"cpu_vendor", "intel"}, {"cpu_vendor", "amd"}});
  if (!file.has("cpu_sockets")) settings.insert(settings.end(), {{"cpu_sockets", "1"}, {"cpu_sockets", "2"}});
  return settings;
}

}  // namespace

std::vector<LikelyWiring> other_wirings(const Cluster& cluster) {
  const input::Object& file = cluster.spec().file;
  const NodeType& type = cluster.type({});
  // A degraded link is named by the devices at its ends, which another wiring may lack.
  const bool is_known = !file.has("gpu") || file.has("devices") || file.has("degraded_links");
  if (is_known || !depends_on_pcie(type) || type.gpu(0).c2c_rate > sim::Bandwidth()) return {};
  std::vector<LikelyWiring> wirings;
  for (const auto& [key, value] : open_settings(file, type.gpu_count())) {
    Cluster other = read_cluster(file.with(key, value, "a likely wiring"));
    if (other.type({}).spec() != type.spec()) wirings.push_back({key, value, std::move(other)});
  }
  return wirings;
}

}  // namespace hopcast::topology
