// Whether a machine has become slower than it was. Two runs on one machine agree far better than either does with the
// model, so this finds much smaller changes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "hopcast/validate/logs/recording.hpp"

namespace hopcast::validate {

struct TimedSeries {
  std::string name;
  int gpus = 0;  // zero for copies, or if it is not known
  int nodes = 0;

  auto operator<=>(const TimedSeries&) const = default;
};

struct TimedPoint {
  std::string place;  // of a copy: "gpu0 to gpu1"
  sim::Bytes size;

  auto operator<=>(const TimedPoint&) const = default;
};

// In microseconds, with one for each time that the point was measured.
using Timings = std::map<TimedSeries, std::map<TimedPoint, std::vector<double>>>;

// "gpu0 to host". Empty for a collective.
std::string place_of(const Measurement& measurement);
// Its copies and collectives.
void add_timings(Timings& timings, const Recording& recording);

// As a profile keeps them under "measurements".
nlohmann::ordered_json to_json(const Timings& timings);
Timings read_timings(const input::Object& profile_file);

struct Regression {
  TimedSeries series;
  std::string where;  // "from 16 MiB", or "from gpu0 to gpu1"
  double ratio = 1;   // of the times
  double least = 1;   // ratio that would have been beyond the noise
  bool is_of_bandwidth = true;
};

struct TimingComparison {
  int points = 0;  // that both have
  std::vector<Regression> regressions;
};

// `doubt` is the least slow-down that counts, as a share. It allows for earlier times that are only predicted, or for
// chance among many runs.
TimingComparison compare_timings(const Timings& now, const Timings& before, double doubt = 0);

}  // namespace hopcast::validate
