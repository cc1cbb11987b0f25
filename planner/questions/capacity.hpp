// How many GPUs a job needs: a search for its strategy at each of a ladder of sizes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/questions/reliability.hpp"
#include "hopcast/planner/search/search.hpp"

namespace hopcast::planner {

// The scenario's own node count plays no part.
Scenario with_nodes(const Scenario& scenario, int nodes);

struct TrainingGoal {
  double tokens = 0;
  std::optional<double> days;
  std::optional<double> gpu_hours;  // that the budget buys
  int most_gpus = 0;
  Reliability reliability;
  bool wants_cheapest = false;  // the size with the least GPU-hours, in place of the smallest or the knee
};

struct TrainingSize {
  int nodes = 0;
  int gpus = 0;
  Prediction plan;
  Goodput goodput;
  double days = 0;
  bool meets_goal = false;

  double gpu_hours() const { return 24 * days * gpus; }
};

// Scaling has stopped paying once a size takes this many times the GPU-hours of the most frugal one.
inline constexpr double kDearScaling = 1.25;

// The indices are of `sizes`.
struct Frontier {
  std::vector<TrainingSize> sizes;  // the smallest first
  // With only a budget, the fastest that meets the goal. Otherwise the cheapest if the goal wants that, or else with a
  // deadline the smallest, and without one the knee.
  std::optional<std::size_t> chosen;
  std::size_t frugal = 0;  // the one with the least GPU-hours
  std::size_t knee = 0;    // the last that still pays
  std::string obstacle;    // why the last size without a plan had none
  int obstacle_gpus = 0;
};

// Doubles the nodes until the goal is met and scaling has stopped paying, and then tries the other counts that could
// do better. Keys of the scenario's job file are held.
Frontier size_training(const Scenario& scenario, const TrainingGoal& goal, const SearchOptions& options);

}  // namespace hopcast::planner
