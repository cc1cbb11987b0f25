// Several jobs on one cluster at once, each on its own nodes, so that they meet only in the fabric.
#pragma once

#include <vector>

#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

// The "nodes" of a job file: "0-7", "0-3,8-11", or every other one, "0-15:2".
std::vector<int> read_nodes(const input::Object& file, int node_count);

// A cluster of those nodes alone, against which a job is checked. It has no flaws.
topology::Cluster part_of(const topology::Cluster& cluster, const std::vector<int>& nodes);

struct Tenant {
  Scenario scenario;  // on its part of the cluster
  std::vector<int> nodes;
};

struct TenantSteps {
  sim::Duration alone;  // on the same nodes, with the others idle
  sim::Duration together;
  bool fits = true;  // in memory
};

struct SharedRun {
  std::vector<TenantSteps> tenants;
  std::vector<LinkUse> links;  // the busiest first
};

// All start at once, and each repeats its step for about as long as the slowest takes for two. No node may be in two.
SharedRun run_together(const std::vector<Tenant>& tenants, const cost_models::Platform& platform, Fidelity fidelity);

}  // namespace hopcast::planner
