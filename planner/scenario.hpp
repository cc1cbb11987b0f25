// Everything that a question about training is asked of.
#pragma once

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/topology/cluster.hpp"
#include "hopcast/traces/job.hpp"
#include "hopcast/traces/model.hpp"

namespace hopcast::planner {

struct Scenario {
  topology::Cluster cluster;
  cost_models::Profile profile;
  traces::Model model;
  traces::Job job;
  input::Object job_file;  // says which keys the user gave, and where
};

// Defaults that the GPUs cannot run give way to ones that they can. A choice of the user's that they cannot run
// is an input::Error.
Scenario make_scenario(topology::Cluster cluster, cost_models::Profile profile, traces::Model model,
                       const input::Object& job_file);

// Throws input::Error if the job's keys do not suit each other, the model or the number of GPUs.
void check_job(const Scenario& scenario, const traces::Job& job);

}  // namespace hopcast::planner
