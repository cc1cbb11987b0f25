#include "hopcast/tools/render/launch/engines/servers.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace hopcast::tools {
namespace {

bool takes_several_nodes(const serving::Service& service) {
  const topology::Cluster& cluster = service.platform().cluster();
  const std::vector<serving::Pool>& pools = service.deployment().pools;
  const std::vector<topology::Rank> firsts = first_ranks(service.deployment(), cluster);
  const auto is_elsewhere = [&](topology::Rank rank) {
    return cluster.place(rank).node != cluster.place(firsts[0]).node;
  };
  for (std::size_t index = 0; index < pools.size(); ++index) {
    if (is_elsewhere(firsts[index]) || is_elsewhere(firsts[index] + pools[index].gpus() - 1)) return true;
  }
  return false;
}

// The ports are below those that Linux gives to outgoing connections.
Server server_at(const topology::Cluster& cluster, topology::Rank first, int gpus, bool has_several_nodes) {
  const int first_gpu = cluster.place(first).gpu;
  Server server = {
      .port = 8100 + first_gpu, .meeting_port = 20'000 + 20 * first_gpu, .transfer_port = 10'000 + first % 8192};
  for (topology::Rank rank = first; rank < first + gpus; ++rank) {
    const topology::Place place = cluster.place(rank);
    if (server.parts.empty() || server.parts.back().node != place.node)
      server.parts.push_back({place.node, has_several_nodes ? fmt::format("${{nodes[{}]}}", place.node) : "127.0.0.1"});
    server.parts.back().gpus.push_back(place.gpu);
  }
  return server;
}

void check_evenness(const ServerPool& pool, const Server& server) {
  const auto [fewest, most] = std::ranges::minmax(server.parts, {}, [](const auto& part) { return part.gpus.size(); });
  if (fewest.gpus.size() == most.gpus.size()) return;
  const serving::Layout& layout = pool.pool.layout;
  const std::string_view degree = layout.pp > 1 ? "pp" : layout.attention_dp > 1 ? "attention_dp" : "tp";
  pool.fail(pool.servers.empty() ? degree : "replicas",
            fmt::format("an instance would have {} of its GPUs on node {} and {} on node {}, and the engines take as "
                        "many on each",
                        most.gpus.size(), most.node, fewest.gpus.size(), fewest.node));
}

}  // namespace

std::vector<ServerPool> server_pools(const serving::Service& service, serving::Longest longest) {
  const topology::Cluster& cluster = service.platform().cluster();
  const serving::Deployment& deployment = service.deployment();
  const bool has_several_nodes = takes_several_nodes(service);
  std::vector<ServerPool> pools;
  for (const serving::Pool& pool : deployment.pools) {
    const std::vector<serving::PlacedInstance>& instances = service.instances(static_cast<int>(pools.size()));
    const serving::PlacedInstance& first = instances[0];
    ServerPool placed = {service,     deployment, pool, first.steps->settings(), cluster.gpu(first.first),
                         first.cache, longest};
    for (const serving::PlacedInstance& instance : instances) {
      if (cluster.gpu(instance.first) != placed.gpu)
        placed.fail("replicas", "one launch gives all the replicas the same settings, so their GPUs must be alike");
      Server server = server_at(cluster, instance.first, pool.layout.gpus(), has_several_nodes);
      check_evenness(placed, server);
      placed.servers.push_back(std::move(server));
    }
    pools.push_back(std::move(placed));
  }
  return pools;
}

}  // namespace hopcast::tools
