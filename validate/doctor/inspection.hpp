// Faults that a machine's description shows outright.
#pragma once

#include "hopcast/validate/doctor/faults.hpp"

namespace hopcast::validate {

struct Finding {
  Cause cause = Cause::p2p_off;
  std::string what;
};

// Where the first node of `found` falls short of that of `sound`. The two may be wired differently.
std::vector<Finding> inspect(const topology::Cluster& found, const topology::Cluster& sound);

}  // namespace hopcast::validate
