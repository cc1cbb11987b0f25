// Whether the machine agrees with the predictions.
#pragma once

#include "hopcast/validate/rehearsal/rehearsal.hpp"

namespace hopcast::validate {

struct Comparison {
  std::string kind;
  sim::Duration predicted;
  sim::Duration measured;

  double error() const { return predicted / measured - 1; }
};

struct Verdict {
  std::vector<std::vector<Comparison>> plans;  // by kind, with the plan itself last
  bool within_tolerance = true;
  // The first two plans, by their places, of which the one predicted faster was measurably slower.
  std::optional<std::pair<std::size_t, std::size_t>> inversion;

  bool ok() const { return within_tolerance && !inversion; }
};

// What the probe is given. Its digest comes back with the results.
nlohmann::ordered_json script_for(const std::vector<Rehearsal>& rehearsals);

// Throws input::Error if `results` are not those of a whole run of that script.
Verdict judge(const std::vector<Rehearsal>& rehearsals, const input::Object& results, double tolerance);

}  // namespace hopcast::validate
