#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

// Tunes a job's thresholds by simulating its whole step, one key at a time. Keys of the scenario's job file are held.

struct JobTuningOptions {
  Fidelity fidelity = Fidelity::folded;
  std::function<bool(const traces::Job&)> allows;
  std::function<void(double)> progress;
};

struct JobTrial {
  std::string value;  // as the key takes it
  Prediction prediction;
};

// One key over its values, with the others at their best.
struct JobSweep {
  std::string key;
  std::vector<JobTrial> trials;
};

struct JobTuning {
  Prediction given;
  Prediction best;
  std::vector<JobSweep> sweeps;
};

// The bucket size, which is also the grouping threshold of sync by deadline; what a bucket holds whole; the algorithm.
JobTuning tune_gradients(const Scenario& scenario, PriceBook& book, const JobTuningOptions& options);

// A coarser round over the bucket size and the expert back end's threshold or SMs, where there is time to be won.
Prediction with_tuned_thresholds(const Scenario& scenario, PriceBook& book, const Prediction& plan,
                                 const JobTuningOptions& options);

}  // namespace hopcast::planner
