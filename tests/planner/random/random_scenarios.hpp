// Seeded scenarios that draw everything that a user can ask for.
#pragma once

#include <string>

#include "tests/planner/scenarios.hpp"

namespace hopcast::testing {

struct RandomScenario {
  planner::Scenario scenario;
  planner::Prediction prediction;  // folded, and without sampling any jitter
  std::string description;         // the command that shows it again
};

// Any cluster, model and job that hopcast accepts, kept small.
RandomScenario random_scenario(int seed);

// A dense model, trained with tensor, pipeline and data parallelism alone.
RandomScenario random_plain_scenario(int seed);

// How many seeds a test tries. HOPCAST_TEST_DEPTH=10 tries ten times as many.
int seed_count(int usual);

}  // namespace hopcast::testing
