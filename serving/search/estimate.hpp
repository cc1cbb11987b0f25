// What one instance can carry, from the time of a typical step in a steady state. A search uses it only to choose what
// to simulate.
#pragma once

#include "hopcast/serving/description/load.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {

struct Estimate {
  Pool pool;                  // with a batch limit to suit, unless one was given
  double requests_per_s = 0;  // zero if even a lone request misses the limits
  sim::Duration stay;         // of a request, at that rate
  sim::Duration least_ttft;
  sim::Duration least_tpot;
};

// For the service's first instance, if it had this role. `pool` is its own. It holds at most `most_requests`.
Estimate estimate_of(const Service& service, Pool pool, const Load& load, double most_requests);

}  // namespace hopcast::serving
