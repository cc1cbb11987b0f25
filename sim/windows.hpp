// Moves flows on by a window of time at once, however many of them start and finish in it.
//
// The flows share the window's capacity fairly, each capped at what it has left. One that starts within the window
// takes part in proportion to its time there. Times are in seconds.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "hopcast/sim/batch_solver.hpp"

namespace hopcast::sim {

class Windows {
 public:
  struct Running {
    std::uint32_t id = 0;  // the caller's
    double left = 0;
    double rate = 0;
  };
  struct End {
    std::uint32_t id;
    double time;  // into the window
  };

  explicit Windows(std::span<const double> capacities) : capacities_(capacities), solver_(capacities) {}

  // A flow that is under way, before the first window.
  void add(const Demand& demand, Running flow, double age);
  // A flow that starts within the next window.
  void expect(const Demand& demand, std::uint32_t id, double amount, double delay);

  // Returns false if some flow would take less than `least_lifetime` from its start to its finish. Only running() may
  // then be called.
  bool solve(double length, double least_lifetime);
  // Moves on to the end of the window that was solved. Returns the flows that finished in it.
  std::vector<End> cross();

  // The flows that have started and not finished.
  std::vector<Running> running() const;
  // Of those flows, if they keep their rates.
  double shortest_lifetime() const { return shortest_lifetime_; }

 private:
  struct Flow {
    double left;
    float rate;  // in the window before
    float age;   // negative before it starts
    float cap;   // zero once it has finished
    std::uint32_t id;
  };

  // Of the window. It stays above zero however the age was rounded.
  double share(const Flow& flow) const { return flow.age < 0 ? std::max(1 + flow.age / length_, 1e-7) : 1; }
  void renumber();

  std::span<const double> capacities_;
  BatchSolver solver_;
  std::vector<Flow> flows_;
  std::vector<float> rates_;                               // averaged over the window
  std::vector<std::pair<std::uint32_t, float>> arrivals_;  // and their weights
  int crossed_ = 0;
  double length_ = 0;
  double shortest_lifetime_ = 0;
};

}  // namespace hopcast::sim
