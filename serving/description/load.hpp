// The traffic that a deployment is offered, and the latencies that it should keep to. docs/keys.md describes the keys.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hopcast/input/key_table.hpp"
#include "hopcast/serving/description/requests.hpp"

namespace hopcast::serving {

enum class Arrivals { poisson, constant };
inline constexpr std::array<std::string_view, 2> kArrivalsNames = {"poisson", "constant"};
constexpr std::string_view name_of(Arrivals value) { return kArrivalsNames[static_cast<int>(value)]; }

struct LatencyLimits {
  std::optional<sim::Duration> ttft;
  std::optional<sim::Duration> tpot;
  double attainment = 0.9;  // the share of requests that should keep within both

  bool any() const { return ttft || tpot; }
};

struct Load {
  double input_tokens = 0;  // means, also of a trace
  double output_tokens = 0;
  double length_spread = 0;
  bool natural_lengths = false;
  int max_output_tokens = kLongestRequest;
  int shared_prefix_tokens = 0;
  int prefix_groups = 1;

  int concurrency = 0;            // zero for an open loop
  double requests_per_s = 0;      // zero for a closed loop; of a trace, its mean
  double max_requests_per_s = 0;  // zero for no cap
  Arrivals arrivals = Arrivals::poisson;
  int requests = 0;  // zero for enough to reach a steady state
  int seed = 0;
  std::shared_ptr<const Requests> trace;  // in the place of drawn lengths and arrivals
  int trace_repeats = 1;

  LatencyLimits limits;
  input::Object file = input::Object("load");  // for messages

  bool shares_prefixes() const { return shared_prefix_tokens > 0 || (trace && !trace->blocks.empty()); }
  bool says_how_much() const { return concurrency > 0 || requests_per_s > 0 || trace; }
};

input::KeyTable load_key_table();

// Reads the trace too, if the file names one.
Load read_load(const input::Object& file, std::vector<std::string>& warnings);

// That a run can hold.
int most_repeats(const Requests& trace);

// The same kind of traffic in an open loop at another rate. A trace keeps its shape, and is played faster or slower.
Load at_rate(Load load, double requests_per_s);

}  // namespace hopcast::serving
