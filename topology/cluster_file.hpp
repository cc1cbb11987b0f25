// Cluster files and presets. docs/files.md lists the keys.
#pragma once

#include <string>

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

input::Object cluster_presets();

// What --cluster names: a preset, a cluster file or another tool's, each with an optional node count as in
// "dgx-h100:16". `gpu` is the value of --gpu, or empty.
input::Object open_cluster(const std::string& argument, const std::string& gpu, std::vector<std::string>& warnings);
input::Object open_cluster(const std::string& argument);

Cluster read_cluster(const input::Object& file);

}  // namespace hopcast::topology
