// The deployments that a search simulates, with as many replicas as their estimates call for.
#pragma once

#include <string>
#include <vector>

#include "hopcast/serving/search/estimate.hpp"
#include "hopcast/serving/search/trial.hpp"

namespace hopcast::serving {

struct Candidate {
  Deployment deployment;
  double requests_per_s = 0;  // as estimated
  sim::Duration stay;
};

struct Candidates {
  // Each with the most promising first.
  std::vector<Candidate> colocated;
  std::vector<Candidate> disaggregated;
  int layouts = 0;  // that can run
  // Over those, for a lone request.
  sim::Duration least_ttft;
  sim::Duration least_tpot;
  std::string obstacle;  // why the largest layout that cannot run does not
};

// They fill the cluster, or if that grows, they are sized for the load.
Candidates find_candidates(const SearchContext& context);

// With so many replicas of prefill, and as many of decode as the rest of the cluster holds. Empty if that is none.
std::optional<Deployment> with_prefill_replicas(Deployment deployment, int replicas, const topology::Cluster& cluster);

}  // namespace hopcast::serving
