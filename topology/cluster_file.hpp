// Cluster files and presets. docs/keys.md lists the keys.
#pragma once

#include <string>

#include "hopcast/input/key_table.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

input::Object cluster_presets();

// What --cluster names: a preset, a cluster file or another tool's, each with an optional node count as in
// "dgx-h100:16". `gpu` is the value of --gpu, or empty.
input::Object open_cluster(const std::string& argument, const std::string& gpu, std::vector<std::string>& warnings);
input::Object open_cluster(const std::string& argument);

Cluster read_cluster(const input::Object& file);

// The same cluster, with any changes that were made to it since it was read, at another size. Throws input::Error if
// it has several types of node, or could not be built at that size.
Cluster with_node_count(const Cluster& cluster, int nodes);

// The keys of the whole cluster, and those of a node in either form.
input::KeyTable cluster_key_table();
input::KeyTable node_key_table();

}  // namespace hopcast::topology
