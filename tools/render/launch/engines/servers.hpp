// The servers that a deployment needs: on which GPUs each runs, and where it listens.
#pragma once

#include <string>
#include <vector>

#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::tools {

// What one node runs of an instance.
struct ServerPart {
  int node = 0;
  std::string host;  // the node's address, as the script says it between double quotes
  std::vector<int> gpus;
};

// One instance. Its ports differ from those of any other on its nodes.
struct Server {
  std::vector<ServerPart> parts;  // the first takes the requests
  int port = 0;
  int meeting_port = 0;   // the first of 20, at which its own ranks find each other
  int transfer_port = 0;  // the first of one for each of its GPUs, at which the other pool finds it

  std::string address() const { return parts[0].host + ":" + std::to_string(port); }
};

// Refers to the service.
struct ServerPool {
  const serving::Service& service;
  const serving::Deployment& deployment;
  const serving::Pool& pool;
  const serving::Settings& settings;
  const topology::Gpu& gpu;
  sim::Bytes cache;  // of each GPU
  serving::Longest longest;
  std::vector<Server> servers;

  [[noreturn]] void fail(std::string_view key, const std::string& cause) const { deployment.fail(pool, key, cause); }
  // A decode instance keeps no prefixes, so it has none to offload.
  sim::Bytes host_cache() const { return pool.role == serving::Role::decode ? sim::Bytes() : deployment.host_cache; }
};

// Throws input::Error for an instance that has more GPUs on one of its nodes than on another.
std::vector<ServerPool> server_pools(const serving::Service& service, serving::Longest longest);

}  // namespace hopcast::tools
