#include "hopcast/serving/simulation/outcome.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::serving {
namespace {

// Percentiles are interpolated, as NumPy's are in the engines' benchmarks.
Latencies latencies_of(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  const auto percentile = [&](double share) {
    const double place = share * static_cast<double>(seconds.size() - 1);
    const auto below = static_cast<std::size_t>(place);
    return sim::seconds(std::lerp(seconds[below], seconds[std::min(below + 1, seconds.size() - 1)], place - below));
  };
  const double mean = std::reduce(seconds.begin(), seconds.end()) / seconds.size();
  return {sim::seconds(mean), percentile(0.5), percentile(0.9), percentile(0.99)};
}

sim::Duration end_of(const RunRecord& record) {
  return std::ranges::max(record.requests, {}, &RequestTimes::finished).finished;
}

// The mean number that are due and have no token yet, between two shares of the time over which requests arrive.
double mean_waiting(const RunRecord& record, const Requests& requests, double from, double to) {
  const sim::Duration span = requests.list.back().earliest;
  double seconds = 0;
  for (std::size_t index = 0; index < requests.list.size(); ++index) {
    const sim::Duration begun = std::max(span * from, requests.list[index].earliest);
    const sim::Duration ended = std::min(span * to, record.requests[index].first_token);
    seconds += std::max(0.0, (ended - begun).seconds());
  }
  return seconds / (span * (to - from)).seconds();
}

// The queue near the end of the arrivals is well above that half way through, or has a large part of all the requests.
bool falls_behind(const RunRecord& record, const Requests& requests) {
  constexpr double kFewestRequests = 10;
  constexpr double kLeastFactor = 1.3;
  constexpr double kLeastGrowth = 0.01;  // of all the requests
  constexpr double kLargeBacklog = 0.15;
  if (!requests.is_open || requests.list.back().earliest == sim::Duration()) return false;
  const double count = requests.list.size();
  const double half_way = mean_waiting(record, requests, 0.45, 0.55);
  const double at_end = mean_waiting(record, requests, 0.9, 1);
  const bool grows = at_end > kLeastFactor * half_way && at_end - half_way > kLeastGrowth * count;
  return at_end > kFewestRequests && (grows || at_end > kLargeBacklog * count);
}

// From half way through the arrivals until the queue is empty, which leaves out filling up and draining.
double rate_while_queued(const RunRecord& record, const Requests& requests) {
  const sim::Duration from = requests.list.back().earliest * 0.5;
  const sim::Duration to = std::ranges::max(record.requests, {}, &RequestTimes::first_token).first_token;
  const auto ends_within = [&](const RequestTimes& times) { return times.finished > from && times.finished <= to; };
  return std::ranges::count_if(record.requests, ends_within) / (to - from).seconds();
}

}  // namespace

Outcome outcome_of(const RunRecord& record, const Requests& requests, const LatencyLimits& limits) {
  std::vector<double> ttfts;
  std::vector<double> tpots;
  std::vector<double> wholes;
  double inputs = 0;
  double outputs = 0;
  double within = 0;
  double queueing = 0;
  double transfers = 0;
  for (std::size_t index = 0; index < record.requests.size(); ++index) {
    const RequestTimes& times = record.requests[index];
    const Request& request = requests.list[index];
    inputs += request.input_tokens;
    outputs += request.output_tokens;
    ttfts.push_back((times.first_token - times.sent).seconds());
    wholes.push_back((times.finished - times.sent).seconds());
    bool is_within = !limits.ttft || ttfts.back() <= limits.ttft->seconds();
    if (request.output_tokens > 1) {
      tpots.push_back((times.finished - times.first_token).seconds() / (request.output_tokens - 1));
      is_within &= !limits.tpot || tpots.back() <= limits.tpot->seconds();
    }
    within += is_within ? 1 : 0;
    queueing += times.queued.seconds();
    transfers += times.transfer.seconds();
  }
  const double count = record.requests.size();
  const sim::Duration duration = end_of(record);
  const bool is_overloaded = falls_behind(record, requests);
  return {.duration = duration,
          .requests = static_cast<int>(count),
          .requests_per_s = count / duration.seconds(),
          .input_tokens_per_s = inputs / duration.seconds(),
          .output_tokens_per_s = outputs / duration.seconds(),
          .ttft = latencies_of(std::move(ttfts)),
          .tpot = tpots.empty() ? std::nullopt : std::optional(latencies_of(std::move(tpots))),
          .end_to_end = latencies_of(std::move(wholes)),
          .queueing = sim::seconds(queueing / count),
          .kv_transfer = sim::seconds(transfers / count),
          .front_end = record.front_end * (1 / count),
          .within_limits = within / count,
          .cached_share = record.cached_tokens / inputs,
          .fetched_share = record.fetched_tokens / inputs,
          .is_overloaded = is_overloaded,
          .saturated_requests_per_s = is_overloaded ? rate_while_queued(record, requests) : 0,
          .arrivals = requests.is_open ? requests.list.back().earliest : sim::Duration(),
          .pools = record.pools};
}

std::vector<QueueSample> queue_over_time(const RunRecord& record, int spans) {
  const double span = end_of(record).seconds() / spans;
  // A change of count at some time adds to the mean of its own span in part, and to that of every later one in full.
  std::vector<QueueSample> changes(spans + 2);
  const auto change = [&](double QueueSample::*count, sim::Duration time, double by) {
    const double place = time.seconds() / span;
    const auto index = static_cast<std::size_t>(place);
    changes[index].*count += by * (index + 1 - place);
    changes[index + 1].*count += by * (place - index);
  };
  for (const RequestTimes& times : record.requests) {
    change(&QueueSample::waiting, times.sent, 1);
    change(&QueueSample::waiting, times.first_token, -1);
    change(&QueueSample::decoding, times.first_token, 1);
    change(&QueueSample::decoding, times.finished, -1);
  }
  std::vector<QueueSample> samples;
  QueueSample sum;
  for (int index = 0; index < spans; ++index) {
    sum = {sim::seconds((index + 0.5) * span), sum.waiting + changes[index].waiting,
           sum.decoding + changes[index].decoding};
    samples.push_back({sum.time, std::max(0.0, sum.waiting), std::max(0.0, sum.decoding)});
  }
  return samples;
}

}  // namespace hopcast::serving
