// What the GPUs of one instance send each other in a step, over all the model's layers, on the links that they really
// have. In seconds.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "hopcast/planner/replay/priced_group.hpp"
#include "hopcast/serving/steps/served_model.hpp"
#include "hopcast/serving/steps/settings.hpp"

namespace hopcast::serving {

// Refers to the platform and the served model. Of groups that run side by side, the slowest counts.
class StepTraffic {
 public:
  // Throws planner::Unrunnable if the machine lacks what the experts' back end needs.
  StepTraffic(const cost_models::Platform& platform, const ServedModel& served, Engine engine, const Layout& layout,
              const Settings& settings, topology::Rank first);

  // The all-reduces of tensor parallelism, for the tokens of one attention-DP rank.
  double reductions(double tokens);
  // To the experts and back, if each attention-DP rank has so many tokens.
  double exchanges(double tokens);
  // Over all the boundaries between stages.
  double handovers(double tokens);
  // Gathering the logits of tensor parallelism.
  double logits(double sequences);

  // The bytes that each wire carries for every token of a rank, in a step large enough to be bound by them.
  std::vector<sim::Use> bytes_per_token();

  // On one GPU.
  double collective_count() const;

 private:
  using Groups = std::deque<planner::PricedGroup>;
  // A step calls it so many times, in each of the groups.
  struct Call {
    Groups* groups = nullptr;
    planner::Exchange exchange;
    const traces::Trace* trace = nullptr;
    double times = 0;
  };

  std::vector<Call> reduction_calls(double tokens);
  std::vector<Call> exchange_calls(double tokens, const traces::Trace& trace);
  const traces::Trace& quickest_backend(double tokens);
  double seconds_of(const std::vector<Call>& calls) const;
  sim::Bytes activations(double tokens) const;

  const ServedModel& served_;
  Layout layout_;
  bool gathers_;
  double arrival_seconds_;
  double speed_;  // over that in a benchmark
  double reduction_count_ = 0;
  double expert_layers_ = 0;
  Groups tensor_groups_;
  Groups stage_groups_;
  Groups boundaries_;
  std::vector<traces::Trace> backends_;  // among which the engine picks; one without experts if it has none
};

}  // namespace hopcast::serving
