// The layouts of one instance that a search tries.
#pragma once

#include <vector>

#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/topology/cluster.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::serving {

// Whether the deployment's file gives this key for that role, so that a search must keep it.
bool is_held(const Deployment& given, Role role, std::string_view key);

// Whether the engine can be launched so, or the user asked for it regardless.
bool is_launchable(const Deployment& given, const Pool& pool);

// Copies of `pool`, one of those of `given`, with each layout and back end that the model, the cluster and the held
// keys allow.
std::vector<Pool> pools_to_try(const Deployment& given, const Pool& pool, const traces::Model& model,
                               const topology::Cluster& cluster);

}  // namespace hopcast::serving
