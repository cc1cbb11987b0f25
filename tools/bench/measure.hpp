// Runs a simulator in a process of its own, so that its time and memory are its alone, and it can be cut short.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "hopcast/sim/units.hpp"

namespace hopcast::bench {

// Writes each flow's finish time, in seconds.
using Simulator = std::function<void(std::span<double>)>;

struct Measurement {
  double cpu_seconds = 0;  // user and system
  sim::Bytes peak_memory;
  std::vector<double> finishes;  // none if it ran out of time
};

// Throws std::runtime_error if the simulator fails.
Measurement measure(const Simulator& simulator, std::size_t flows, int most_cpu_seconds);

}  // namespace hopcast::bench
