#include "hopcast/serving/description/load.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/serving/description/request_trace.hpp"

namespace hopcast::serving {
namespace {

constexpr double kLongestMean = kLongestRequest / 2.0;
constexpr input::Range kRates = {1e-4, 1e7};
constexpr input::Range kLatencies = {1e-3, 1e9};

constexpr auto kLoadRows = std::to_array<input::FileKey>({
    {"input_tokens",
     input::KeyType::size,
     "The mean length of a prompt (required without a request_trace)",
     {1, kLongestMean}},
    {"output_tokens",
     input::KeyType::size,
     "The mean length of an answer (required without a request_trace)",
     {1, kLongestMean}},
    {"length_spread",
     input::KeyType::number,
     "Draws both lengths uniformly within this share of their mean, either way (default 0, for equal lengths)",
     {0, 1}},
    {"natural_lengths", input::KeyType::flag,
     "In place of length_spread, whether both lengths are log-normal, as in real chat (default false)"},
    {"max_output_tokens", input::KeyType::count, "A cap on the length of an answer", {1, kLongestRequest}},
    {"shared_prefix_tokens",
     input::KeyType::count,
     "How many of a prompt's first tokens are a prefix that other prompts have too (default 0)",
     {0, kLongestRequest}},
    {"prefix_groups",
     input::KeyType::count,
     "How many different shared prefixes there are (default 1)",
     {1, kMostRequests}},
    {"concurrency",
     input::KeyType::count,
     "The clients of a closed loop, each of which sends a request when its last one ends. Beside requests_per_s, it "
     "caps the requests under way",
     {1, 1 << 20}},
    {"requests_per_s", input::KeyType::number,
     "The rate at which requests arrive in an open loop, or at which a request_trace is played", kRates},
    {"max_requests_per_s", input::KeyType::number,
     "A cap on the rate at which the clients of a closed loop send requests", kRates},
    {"arrivals",
     input::KeyType::text,
     "How the requests of an open loop are spaced in time (default poisson)",
     {},
     kArrivalsNames},
    {"requests",
     input::KeyType::count,
     "How many requests to simulate (default: ten for each client, or in an open loop ten minutes' worth, from 1,000 "
     "to 200,000)",
     {1, kMostRequests}},
    {"request_trace", input::KeyType::text,
     "A file of real requests in the format of Azure, BurstGPT or Mooncake. It is looked for beside the load's file "
     "first"},
    {"trace_repeats",
     input::KeyType::count,
     "How many times the request_trace is played, each time with new prefixes (default 1)",
     {1, kMostRequests}},
    {"seed", input::KeyType::count, "The seed of the lengths and arrivals that are drawn (default 0)", {0, 2e9}},
    {"max_ttft_ms", input::KeyType::number, "The limit on the time to a request's first token (TTFT), in milliseconds",
     kLatencies},
    {"max_tpot_ms", input::KeyType::number,
     "The limit on the mean time of a request's later tokens (TPOT), in milliseconds", kLatencies},
    {"attainment",
     input::KeyType::number,
     "The share of the requests that should keep within both limits on latency (default 0.9)",
     {0.01, 1}},
});
constexpr input::KeyTable kLoadKeys(kLoadRows);

LatencyLimits read_limits(const input::Object& file) {
  const auto limit = [&](std::string_view key) {
    return file.has(key) ? std::optional(sim::microseconds(1000 * kLoadKeys.number(file, key))) : std::nullopt;
  };
  return {limit("max_ttft_ms"), limit("max_tpot_ms"), kLoadKeys.number(file, "attainment", LatencyLimits().attainment)};
}

void read_lengths(Load& load) {
  const input::Object& file = load.file;
  for (const std::string_view key : {"input_tokens", "output_tokens"}) {
    if (!file.has(key)) file.fail(key, "this is required, unless there is a request_trace");
  }
  if (file.has("trace_repeats")) file.fail("trace_repeats", "this needs a request_trace");
  load.input_tokens = kLoadKeys.size(file, "input_tokens").count();
  load.output_tokens = kLoadKeys.size(file, "output_tokens").count();
  load.length_spread = kLoadKeys.number(file, "length_spread", 0);
  load.natural_lengths = file.flag("natural_lengths", false);
  load.shared_prefix_tokens = kLoadKeys.count(file, "shared_prefix_tokens", 0);
  load.prefix_groups = kLoadKeys.count(file, "prefix_groups", 1);
  if (load.natural_lengths && load.length_spread > 0)
    file.fail("length_spread", "this and natural_lengths are alternatives; keep one");
  if (load.shared_prefix_tokens > load.input_tokens)
    file.fail("shared_prefix_tokens", fmt::format("this is a part of the {:g} input_tokens", load.input_tokens));
  if (load.max_output_tokens < load.output_tokens)
    file.fail("max_output_tokens", fmt::format("this is below the mean of {:g} output_tokens", load.output_tokens));
}

void read_trace(Load& load, std::vector<std::string>& warnings) {
  const input::Object& file = load.file;
  for (const std::string_view key : {"input_tokens", "output_tokens", "length_spread", "natural_lengths", "arrivals",
                                     "shared_prefix_tokens", "prefix_groups"}) {
    if (file.has(key)) file.fail(key, "the request_trace gives this; leave it out");
  }
  Requests trace = read_request_trace(file.text("request_trace"), load.requests, warnings);
  for (Request& request : trace.list) {
    request.output_tokens = std::min(request.output_tokens, load.max_output_tokens);
    load.input_tokens += 1.0 * request.input_tokens / trace.list.size();
    load.output_tokens += 1.0 * request.output_tokens / trace.list.size();
  }
  const double span = trace.list.back().earliest.seconds();
  if (span == 0 && load.requests_per_s > 0)
    file.fail("requests_per_s", "all the trace's requests have the same time, so it cannot be played at a rate");
  if (span > 0 && load.requests_per_s == 0 && load.concurrency == 0) load.requests_per_s = trace.list.size() / span;
  load.trace_repeats = kLoadKeys.count(file, "trace_repeats", 1);
  if (load.trace_repeats > most_repeats(trace))
    file.fail("trace_repeats", fmt::format("a run can hold this trace at most {} times", most_repeats(trace)));
  load.trace = std::make_shared<Requests>(std::move(trace));
}

}  // namespace

input::KeyTable load_key_table() { return kLoadKeys; }

Load read_load(const input::Object& file, std::vector<std::string>& warnings) {
  file.allow_only(kLoadKeys.names());
  Load load = {.max_output_tokens = kLoadKeys.count(file, "max_output_tokens", kLongestRequest),
               .concurrency = kLoadKeys.count(file, "concurrency", 0),
               .requests_per_s = kLoadKeys.number(file, "requests_per_s", 0),
               .max_requests_per_s = kLoadKeys.number(file, "max_requests_per_s", 0),
               .arrivals = file.choice<Arrivals>("arrivals", kArrivalsNames, Arrivals::poisson),
               .requests = kLoadKeys.count(file, "requests", 0),
               .seed = kLoadKeys.count(file, "seed", 0),
               .limits = read_limits(file),
               .file = file};
  if (load.max_requests_per_s > 0 && (load.concurrency == 0 || load.requests_per_s > 0))
    file.fail("max_requests_per_s", "this caps a closed loop, which has concurrency and no requests_per_s");
  file.has("request_trace") ? read_trace(load, warnings) : read_lengths(load);
  return load;
}

int most_repeats(const Requests& trace) {
  constexpr std::size_t kMostBlocks = 50'000'000;
  const std::size_t by_blocks = kMostBlocks / (trace.blocks.size() + 1);
  return static_cast<int>(std::clamp<std::size_t>(by_blocks, 1, kMostRequests / trace.list.size()));
}

Load at_rate(Load load, double requests_per_s) {
  load.requests_per_s = requests_per_s;
  load.concurrency = 0;
  load.max_requests_per_s = 0;
  return load;
}

}  // namespace hopcast::serving
