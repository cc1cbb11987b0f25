// A step as the traces that are replayed for it: its own, or two short ones.
#pragma once

#include "hopcast/planner/replay/folding.hpp"
#include "hopcast/planner/shortcuts/short_steps.hpp"
#include "hopcast/traces/lowering/generator.hpp"

namespace hopcast::planner {

// What a step is run on.
struct FoldedMachine {
  const cost_models::Platform* platform = nullptr;
  Folding folding;
  std::vector<double> slowdowns = {};  // of compute, by class of rank, if there are any
};

// The operations of a class of groups that are wired alike.
using Wiring = std::pair<int, const cost_models::AlgorithmGraph*>;

// How much work each class does in a step.
struct Usage {
  std::vector<double> compute_seconds;  // by class of rank
  std::map<Wiring, double> volumes;
};

// So many take about 10 ms, even if no two ranks fold.
inline constexpr double kFewOperations = 1e5;

class StepTraces {
 public:
  StepTraces(const traces::Model& model, const traces::Job& job, const traces::Arrangement& arrangement,
             PriceBook& book, Fidelity fidelity);

  // Its folding serves the other too.
  const traces::Trace& longest() const { return longest_; }
  // Of all the ranks, in the whole step.
  double operations() const;

  Replay run(const FoldedMachine& machine, Usage* usage = nullptr) const;

 private:
  void generate(const traces::Model& model, const traces::Job& job, const traces::Arrangement& arrangement,
                PriceBook& book);
  bool repeats_as_bound_does(const traces::Model& model, const ShortSteps& steps,
                             const traces::Arrangement& arrangement, PriceBook& book) const;

  Fidelity fidelity_;
  traces::Trace longest_;
  std::optional<traces::Trace> shorter_;
  double rounds_left_ = 0;
  int micro_batches_ = 0;  // of the longest, if it is not the whole step
};

}  // namespace hopcast::planner
