// Whether benchmark logs are those of a healthy machine, and if not, which fault would explain them.
#pragma once

#include "hopcast/validate/doctor/evidence.hpp"

namespace hopcast::validate {

// Of each series, the measurement that is slowest for what it should be.
struct Symptom {
  int log = 0;
  Measurement measured;
  sim::Duration expected;
  sim::Duration with_fault;  // the likeliest
  bool is_slow = false;
  bool is_unexplained = false;  // the series is slow even with that fault
};

struct Explanation {
  Fault fault;
  double probability = 0;  // if exactly one cause is at work, and each is as likely beforehand
};

// A measurement on which the two likeliest faults disagree.
struct Tiebreak {
  std::string benchmark;
  std::array<sim::Bandwidth, 2> rates;
};

struct Diagnosis {
  bool is_healthy = true;
  std::vector<Symptom> symptoms;
  std::vector<Explanation> causes;  // the likeliest first; none if it is healthy, or if nothing fits
  std::optional<Tiebreak> tiebreak;
};

// The logs hold copies and collectives only.
Diagnosis diagnose(const std::vector<Log>& logs, const cost_models::Profile& profile);

}  // namespace hopcast::validate
