// The other ways in which a machine of PCIe cards is commonly built, where its file does not say which it is.
#pragma once

#include <string>
#include <vector>

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

struct LikelyWiring {
  std::string key;  // of the cluster file, which this one sets
  std::string value;
  Cluster cluster;
};

// Each differs from the cluster's file in one key. There are none if NVLink joins all the GPUs of a node.
std::vector<LikelyWiring> other_wirings(const Cluster& cluster);

}  // namespace hopcast::topology
