// How far a predicted step may be from a real one, going by the errors on published runs.
#pragma once

#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

// Why a prediction is less sure than that of a dense model on Megatron and a measured GPU.
enum class Doubt { experts, large_groups, guessed_gpu, host_bound, own_code };
inline constexpr std::array<std::string_view, 5> kDoubtNames = {"experts", "large_groups", "guessed_gpu", "host_bound",
                                                                "own_code"};
constexpr std::string_view name_of(Doubt value) { return kDoubtNames[static_cast<int>(value)]; }

// As shares, with each run's source left out of the fit.
struct StepErrors {
  double step_time = 0;  // the median
  double shape = 0;      // what is left between runs on the same machine and software

  // A step is within a factor of one plus these of its prediction.
  double usual_range = 0;
  double calibrated_range = 0;
  std::array<double, kDoubtNames.size()> range_with = {};
  double difference = 0;  // the same for the ratio of two plans' steps

  double fit_scale = 0;   // of the logistic distribution of the logarithm of the memory that a run really needs
  double stray_fits = 0;  // of the runs, which go the other way whatever their margin
};

StepErrors measured_errors();

// The least that is known of the GPUs' speed in training.
cost_models::Basis compute_basis(const Scenario& scenario);

// Whether either the speed of their kernels or their speed in a long job is guessed.
bool has_guessed_gpu(const Scenario& scenario);

// What a measured step says something of, such as "hopper megatron-core dense".
std::string kind_of_step(const Scenario& scenario, const traces::Job& job);

struct StepRange {
  double error = 0;           // the step is likely within a factor of one plus this
  std::vector<Doubt> doubts;  // the gravest first
  bool is_calibrated = false;
};

// A measured step of the same kind takes out the error that all such steps share.
StepRange step_range(const Scenario& scenario, const Prediction& prediction);
// That of the scenario's own job, as far as it can be told without a replay.
double likely_error(const Scenario& scenario);

// Whether two plans are too close for the model to tell which is faster.
bool is_tie(sim::Duration a, sim::Duration b);

// It is over a half exactly where Memory::fits().
double fit_probability(const Memory& memory);
// Above this chance a fit is not called into doubt.
inline constexpr double kNearlySure = 0.9;

}  // namespace hopcast::planner
