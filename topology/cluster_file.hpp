// Cluster files and presets. docs/files.md lists the keys.
#pragma once

#include <string>

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

input::Object cluster_presets();

// What --cluster names: a file or a preset, either with an optional node count as in "dgx-h100:16".
input::Object open_cluster(const std::string& argument);

Cluster read_cluster(const input::Object& file);

}  // namespace hopcast::topology
