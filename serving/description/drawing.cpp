#include "hopcast/serving/description/drawing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "hopcast/sim/normal.hpp"

namespace hopcast::serving {
namespace {

// The middles of `count` equal parts of 0..1, in a random order. Values that are made from them have their
// distribution's mean however few they are. The standard library's shuffle differs between its makers.
std::vector<double> shuffled_quantiles(int count, std::mt19937_64& random) {
  std::vector<double> quantiles(count);
  for (int index = 0; index < count; ++index) {
    quantiles[index] = (index + 0.5) / count;
    std::swap(quantiles[index], quantiles[random() % (index + 1)]);
  }
  return quantiles;
}

// Lognormal, with a deviation about equal to the mean, as the prompts and answers of ShareGPT have (arXiv:2309.06180,
// figure 11). They are scaled so that their mean is right after the cap.
void make_natural(std::vector<double>& lengths, double mean, double cap) {
  constexpr double kLogDeviation = 0.85;
  constexpr int kRescalings = 30;
  for (double& length : lengths) length = std::exp(kLogDeviation * sim::normal_quantile(length));
  for (int round = 0; round < kRescalings; ++round) {
    const double scale = mean * lengths.size() / std::reduce(lengths.begin(), lengths.end());
    if (round > 0 && scale < 1.0001) break;
    for (double& length : lengths) length = std::min(cap, length * scale);
  }
}

std::vector<double> draw_lengths(const Load& load, int count, double mean, double cap, std::mt19937_64& random) {
  std::vector<double> lengths = shuffled_quantiles(count, random);
  if (load.natural_lengths && mean > 0) {
    make_natural(lengths, mean, cap);
  } else {
    for (double& length : lengths) length = std::min(cap, mean * (1 + load.length_spread * (2 * length - 1)));
  }
  return lengths;
}

int whole_tokens(double length) { return std::max(1, static_cast<int>(std::lround(length))); }

Requests with_drawn_lengths(const Load& load, int count, std::mt19937_64& random) {
  // Only what follows the prefix is natural, since the prefix is in every prompt.
  const double prefix = load.natural_lengths ? load.shared_prefix_tokens : 0;
  const std::vector<double> inputs = draw_lengths(load, count, load.input_tokens - prefix, kLongestRequest, random);
  const std::vector<double> outputs = draw_lengths(load, count, load.output_tokens, load.max_output_tokens, random);
  Requests requests = {.block_tokens = load.shared_prefix_tokens};
  requests.list.reserve(count);
  for (int index = 0; index < count; ++index) {
    Request request = {.input_tokens = whole_tokens(prefix + inputs[index]),
                       .output_tokens = whole_tokens(outputs[index])};
    if (load.shared_prefix_tokens > 0) {
      request.first_block = index;
      request.block_count = 1;
      requests.blocks.push_back(random() % load.prefix_groups);
    }
    requests.list.push_back(request);
  }
  return requests;
}

void space_out(Requests& requests, double requests_per_s, Arrivals arrivals, std::mt19937_64& random) {
  const std::vector<double> quantiles = shuffled_quantiles(static_cast<int>(requests.list.size()), random);
  double gaps = 0;
  for (std::size_t index = 0; index < requests.list.size(); ++index) {
    requests.list[index].earliest = sim::seconds(gaps / requests_per_s);
    gaps += arrivals == Arrivals::poisson ? -std::log(quantiles[index]) : 1;
  }
}

// Each playing begins as the last one ends, and shares no prefix with it.
void repeat(Requests& requests, int times) {
  const Requests once = requests;
  const BlockId ids = once.blocks.empty() ? 0 : std::ranges::max(once.blocks) + 1;
  for (int time = 1; time < times; ++time) {
    for (Request request : once.list) {
      request.earliest += once.list.back().earliest * time;
      request.first_block += requests.blocks.size();
      requests.list.push_back(request);
    }
    for (const BlockId block : once.blocks) requests.blocks.push_back(block + ids * time);
  }
}

Requests played_trace(const Load& load) {
  Requests requests = *load.trace;
  const double span = requests.list.back().earliest.seconds();
  // Clients take no notice of the trace's times.
  const double stretch = load.requests_per_s > 0 && span > 0 ? requests.list.size() / span / load.requests_per_s : 0;
  for (Request& request : requests.list) request.earliest = request.earliest * stretch;
  if (load.trace_repeats > 1) repeat(requests, load.trace_repeats);
  return requests;
}

// At worst each token of a client is a step of its own, and a step takes about 0.1 microseconds to simulate.
void refuse_endless(const Load& load, int count) {
  constexpr double kMostTokens = 1e10;
  constexpr double kMostTokensOfClient = 1e8;
  const double tokens = count * load.output_tokens;
  const double most =
      load.concurrency > 0 ? std::min(kMostTokens, kMostTokensOfClient * load.concurrency) : kMostTokens;
  if (tokens > most) {
    load.file.fail("requests", fmt::format("the answers come to {:.3g} tokens, and the limit is {:.3g}; use at most {}",
                                           tokens, most, static_cast<int>(most / load.output_tokens)));
  }
}

}  // namespace

int request_count(const Load& load) {
  constexpr double kRoundsOfClients = 10;
  constexpr double kOpenSeconds = 600;
  constexpr double kFewestOpen = 1000;
  constexpr double kMostByDefault = 200'000;
  if (load.trace) return static_cast<int>(load.trace->list.size()) * load.trace_repeats;
  if (load.requests > 0) return load.requests;
  if (load.concurrency > 0)
    return static_cast<int>(std::min<double>(kRoundsOfClients * load.concurrency, kMostRequests));
  return static_cast<int>(std::clamp(kOpenSeconds * load.requests_per_s, kFewestOpen, kMostByDefault));
}

Requests draw_requests(const Load& load) {
  if (!load.says_how_much())
    load.file.fail("requests_per_s", "give this for an open loop, or concurrency for a closed one");
  const int count = request_count(load);
  refuse_endless(load, count);
  std::mt19937_64 random(load.seed);
  Requests requests = load.trace ? played_trace(load) : with_drawn_lengths(load, count, random);
  requests.concurrency = load.concurrency;
  requests.is_open = load.requests_per_s > 0;
  if (load.max_requests_per_s > 0) space_out(requests, load.max_requests_per_s, load.arrivals, random);
  if (load.requests_per_s > 0 && !load.trace) space_out(requests, load.requests_per_s, load.arrivals, random);
  return requests;
}

}  // namespace hopcast::serving
