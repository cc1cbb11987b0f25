// What ranks lose by running in step, which no benchmark of one GPU or one collective shows.
// docs/models/training.md has the equations.
#pragma once

#include "hopcast/cost_models/collectives/choice.hpp"
#include "hopcast/cost_models/collectives/communicator_layout.hpp"
#include "hopcast/cost_models/profile.hpp"

namespace hopcast::cost_models {

// The time that the slowest of so many GPUs takes for some work, over that of the mean one.
double slowest_gpu_factor(const Profile& profile, const topology::Gpu& gpu, int gpus);

// What an operation's delay within a job depends on.
struct Waits {
  int ranks = 1;
  double queue_seconds_per_mib = 0;  // over all the steps that it takes through the network, one after another
};

Waits waits_of(const Platform& platform, const CommunicatorLayout& comm, traces::CollectiveOp op, Algorithm algorithm);
// For an exchange that sends once to each other node, and goes on from there within the node.
Waits waits_by_node(const Platform& platform, const CommunicatorLayout& comm);

sim::Duration delay_in_job(const Profile& profile, const Waits& waits);

}  // namespace hopcast::cost_models
