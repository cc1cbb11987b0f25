// The figures of a run.
#pragma once

#include <optional>
#include <vector>

#include "hopcast/serving/description/load.hpp"
#include "hopcast/serving/simulation/run_record.hpp"

namespace hopcast::serving {

struct Latencies {
  sim::Duration mean;
  sim::Duration p50;
  sim::Duration p90;
  sim::Duration p99;
};

struct Outcome {
  sim::Duration duration;  // from the first request to the last token
  int requests = 0;
  double requests_per_s = 0;
  double input_tokens_per_s = 0;
  double output_tokens_per_s = 0;
  Latencies ttft;
  std::optional<Latencies> tpot;  // none if every answer is one token
  Latencies end_to_end;
  sim::Duration queueing;  // the mean of a request's waits for prefill and for decode
  sim::Duration kv_transfer;
  sim::Duration front_end;   // the mean wait to be taken in and tokenised
  double within_limits = 1;  // the share of the requests
  double cached_share = 0;   // of the prompts' tokens
  double fetched_share = 0;  // the same, from the host
  // An open loop's requests come faster than they are served, so its latencies grow with its length.
  bool is_overloaded = false;
  double saturated_requests_per_s = 0;  // that it serves then
  sim::Duration arrivals;               // how long an open loop's requests keep arriving
  std::vector<PoolActivity> pools;

  // The run is then mostly filling up and draining, and does not show whether the deployment keeps up.
  bool is_too_short() const {
    constexpr double kFewestStays = 5;
    return !is_overloaded && arrivals > sim::Duration() && arrivals < end_to_end.mean * kFewestStays;
  }
  bool meets(const LatencyLimits& limits) const { return !is_overloaded && within_limits >= limits.attainment; }
};

Outcome outcome_of(const RunRecord& record, const Requests& requests, const LatencyLimits& limits);

// The mean numbers of requests over equal spans of a run.
struct QueueSample {
  sim::Duration time;  // in the middle of the span
  double waiting = 0;  // for their first token
  double decoding = 0;
};
std::vector<QueueSample> queue_over_time(const RunRecord& record, int spans);

}  // namespace hopcast::serving
