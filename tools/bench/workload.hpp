// The benchmark's traffic, on a non-blocking fat tree of two levels. Every simulator is given the same.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "hopcast/sim/units.hpp"

namespace hopcast::bench {

inline constexpr int kRadix = 32;  // hosts on a leaf, and spines
inline constexpr sim::Bandwidth kLinkRate = sim::gigabytes_per_second(50);
inline constexpr sim::Duration kLinkLatency = sim::microseconds(1);

enum class Pattern {
  ring,        // an all-reduce of 1 GiB; a rank begins a step once its last send and receive are over
  all_to_all,  // every pair at once, 0.5 to 1.5 MiB each
  random,      // such flows between uniform pairs, with uniform starts
};

struct Workload {
  Pattern pattern = Pattern::ring;
  int ranks = 0;
  std::size_t flows = 0;
  sim::Duration period;  // in which random flows start

  int leaves() const { return (ranks + kRadix - 1) / kRadix; }
  int ring_steps() const { return 2 * (ranks - 1); }
  sim::Bytes ring_chunk() const;
};

// "ring:RANKS", "all-to-all:RANKS" or "random:FLOWS:MILLISECONDS". Throws std::invalid_argument.
Workload parse_workload(const std::string& name);

struct Transfer {
  int source = 0;
  int target = 0;
  sim::Bytes size;
  sim::Duration start;
};

// In order of start. A ring has none, as its flows wait for each other.
std::vector<Transfer> transfers_of(const Workload& workload);

// Each writes when every flow finishes, in seconds. A ring's flows are in order of step, then of sender.
void run_hopcast(const Workload& workload, double tolerance, std::span<double> finishes);
void run_plain_solver(const Workload& workload, std::span<double> finishes);
void run_simgrid(const Workload& workload, std::span<double> finishes);

}  // namespace hopcast::bench
