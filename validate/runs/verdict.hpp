// Whether the machine agrees with the predictions.
#pragma once

#include <map>

#include "hopcast/validate/runs/validation_run.hpp"

namespace hopcast::validate {

struct Comparison {
  std::string kind;
  sim::Duration predicted;
  sim::Duration measured;

  double error() const { return predicted / measured - 1; }
};

struct Verdict {
  std::vector<std::vector<Comparison>> plans;  // by kind, with the plan itself last; none if it was skipped
  bool within_tolerance = true;
  // The first two plans, by their places, of which the one predicted faster was measurably slower.
  std::optional<std::pair<std::size_t, std::size_t>> inversion;
  // Why the probe could not play a plan, by its place.
  std::map<std::size_t, std::string> skipped;

  bool ok() const { return within_tolerance && !inversion && skipped.empty(); }
};

// What the probe is given. Its digest comes back with the results.
nlohmann::ordered_json script_for(const std::vector<ValidationRun>& validations);

// Throws input::Error if `results` are not those of a whole run of that script, or if no plan could be played.
Verdict judge(const std::vector<ValidationRun>& validations, const input::Object& results, double tolerance);

}  // namespace hopcast::validate
