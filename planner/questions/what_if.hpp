// What if the cluster, the model or the job were different: each variant's step, and why it differs from a baseline's.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "hopcast/planner/breakdown.hpp"
#include "hopcast/planner/predict.hpp"

namespace hopcast::planner {

struct WhatIfOptions {
  // Search for each variant's best strategy, rather than hold one.
  bool replans = false;
  // The job's keys whose values set the variants apart. They are not taken for a strategy that is to be held.
  input::Names varied_keys;
  Fidelity fidelity = Fidelity::folded;
  std::function<bool()> interrupted;  // as a search has it
};

struct Outcome {
  Prediction prediction;
  bool was_planned = false;  // by a search of its own
};

// A variant that states a strategy runs as it is. Any other runs with the baseline's best plan, or is planned afresh if
// that does not carry over.
class WhatIf {
 public:
  WhatIf(const Scenario& baseline, WhatIfOptions options);

  // Whether the baseline's plan was searched for, to be held.
  bool holds_plan() const { return baseline_.has_value(); }

  // Throws input::Error if the job cannot run on the variant. Safe to call from several threads.
  Outcome run(const Scenario& variant) const;

 private:
  struct Baseline {
    traces::Job job;
    traces::Model model;
    int gpus = 0;
  };

  bool is_varied(std::string_view key) const;
  bool has_strategy(const Scenario& scenario) const;
  Prediction plan(const Scenario& scenario) const;
  std::optional<traces::Job> held_job(const Scenario& scenario) const;

  WhatIfOptions options_;
  std::optional<Baseline> baseline_;
};

struct StepTimes {
  sim::Duration step;
  Breakdown mean;           // over the ranks
  Breakdown critical_path;  // empty if it is not known
};
StepTimes times_of(const Replay& step);

struct PartChange {
  StepPart part = StepPart::compute;
  sim::Duration change;
};

struct Difference {
  double change = 0;  // as a share of the baseline's step
  // The parts that changed the most, the largest first, as long as they matter beside it.
  std::vector<PartChange> causes;
  // Given where the strategy is the same and the mean rank mostly waits longer, since that is because of something
  // that befell another rank.
  std::optional<std::vector<PartChange>> on_critical_path;
};
Difference difference(const StepTimes& baseline, const StepTimes& variant, bool same_strategy);

}  // namespace hopcast::planner
