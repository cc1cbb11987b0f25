// The faults worth simulating.
#pragma once

#include "hopcast/validate/doctor/evidence.hpp"

namespace hopcast::validate {

struct Suspect {
  Fault fault;
  double prior = 1;  // within its cause
};

// Each cause in each of its degrees. Of the places where one could be, only those that `sound` shows slowest are tried.
std::vector<Suspect> suspects_of(const Evidence& evidence, const Fit& sound);

}  // namespace hopcast::validate
