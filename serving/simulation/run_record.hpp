// What a run leaves behind: the times of each request, and what each pool of instances did.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "hopcast/serving/steps/step_work.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::serving {

struct RequestTimes {
  sim::Duration sent;
  sim::Duration first_token;
  sim::Duration finished;
  sim::Duration transfer;  // that its cache was on its way between instances
  sim::Duration queued;    // in the instances, until it first ran in each
};

// Indexed by the scheduler's Holdup.
using ByHoldup = std::array<double, 4>;

// Sums over the instances, in seconds where nothing else is said.
struct PoolActivity {
  PartSeconds parts = {};
  double busy = 0;          // that an instance's mean stage had a step
  double with_prompts = 0;  // the part of that in which the step had some
  double stepping = 0;      // the lengths of all steps; the next two are weighted by them
  double cache_use = 0;     // of the mean rank
  double decodes = 0;       // the same
  double peak_cache_use = 0;
  ByHoldup waited = {};  // for each waiting request
  double lost_to_transfers = 0;
  std::int64_t steps = 0;
  std::int64_t preemptions = 0;
};

struct RunRecord {
  std::vector<RequestTimes> requests;
  std::vector<PoolActivity> pools;
  double cached_tokens = 0;   // of prompts, that were not computed
  double fetched_tokens = 0;  // from the host
  sim::Duration front_end;    // the waits to be taken in, summed over the requests
};

}  // namespace hopcast::serving
