// Simulates one candidate of a search under loads of the question's kind.
#pragma once

#include <memory>
#include <optional>

#include "hopcast/serving/simulation/scenario.hpp"

namespace hopcast::serving {

// What all of a search's trials share. It refers to the scenario and the profile.
struct SearchContext {
  const Scenario& scenario;  // whose deployment has the keys that are held
  const cost_models::Profile& profile;
  bool grows_cluster = false;  // a candidate has as many nodes as it needs
  Longest longest;             // to which requests are cut
  bool runs_long = false;      // to confirm a plan, and not just to rank it
};

struct ServingPlan {
  Deployment deployment;
  Load load;        // that it was tried under
  Outcome outcome;  // whose rates are those of a steady state, in all the replicas
  bool is_simulated_in_part = false;
  // The most that it carries within the limits. Of a closed loop, what the clients get.
  double most_requests_per_s = 0;
  bool is_confirmed = false;  // by a long run
};

// A copy whose decode instances begin at the first rank after prefill at which none of them straddles a node
// needlessly.
Deployment packed(Deployment deployment, const topology::Cluster& cluster);
// Of a packed one, on nodes like the cluster's.
int nodes_spanned(const Deployment& deployment, const topology::Cluster& cluster);

// Replicas are alike, so a large deployment is simulated in part, under that part's share of the load.
class Trial {
 public:
  // Throws input::Error if it cannot run. `stay` is about how long a request lasts.
  Trial(const SearchContext& context, const Deployment& deployment, sim::Duration stay);

  // A long run that could not work off a backlog gives way to the overloaded run that shows it.
  ServingPlan run(const Load& load) const;
  // The run at the highest rate within the limits, to about 4%. Empty if that is below `least`.
  std::optional<ServingPlan> at_most_rate(double guess, double least) const;

 private:
  ServingPlan run_for(Load load, sim::Duration stay) const;

  const SearchContext& context_;
  Deployment deployment_;
  sim::Duration stay_;
  Deployment part_;
  double share_ = 0;  // of the load, that the part gets
  topology::Cluster cluster_;
  cost_models::Platform platform_;
  Service service_;
};

// Whether the engine's own needs leave a cache for the longest request.
bool is_sure_to_start(const Service& service);

}  // namespace hopcast::serving
