// Everything that a question about a job is asked of.
#pragma once

#include <optional>

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/topology/cluster.hpp"
#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::planner {

struct Scenario {
  topology::Cluster cluster;
  cost_models::Profile profile;
  traces::Model model;
  traces::Job job;
  input::Object job_file;                      // says which keys the user gave, and where
  input::Object model_file = input::Object();  // if the model was read from one
  std::optional<traces::Job> job_as_read;      // from job_file; what has changed in `job` since counts as given too
};

// Defaults that the GPUs cannot run give way to ones that they can. A choice of the user's that they cannot run
// is an input::Error.
Scenario make_scenario(topology::Cluster cluster, cost_models::Profile profile, traces::Model model,
                       const input::Object& job_file);

// A search holds each key that the job file gave, and each member of `job` that the caller has changed since. This
// holds one at the value that it already has.
void hold(Scenario& scenario, std::string_view key);

// A copy whose job file also says what the caller has changed in the job. Those changes are checked as a file's are.
Scenario with_edits_stated(Scenario scenario);

// The scenario on another cluster, or with more keys in its job file, and with the defaults that then hold.
Scenario remade(const Scenario& scenario, topology::Cluster cluster, const input::Object& job_file);

// Unless the user says otherwise, tensor-parallel traffic is pipelined with its GEMMs only where every group can use
// P2P, as Transformer Engine's kernels for it require.
traces::Job with_feasible_overlap(const Scenario& scenario, traces::Job job);

// Throws input::Error if the job's keys do not suit each other, the model or the number of GPUs.
void check_job(const Scenario& scenario, const traces::Job& job);

}  // namespace hopcast::planner
