#include "hopcast/planner/shortcuts/simulated_step.hpp"

#include "hopcast/planner/replay/folded_run.hpp"
#include "hopcast/planner/shortcuts/slowest_replica.hpp"

namespace hopcast::planner {

SimulatedStep simulate_step(const traces::Model& model, const traces::Job& job, const traces::Arrangement& arrangement,
                            PriceBook& book, Fidelity fidelity) {
  const topology::Cluster& cluster = book.platform().cluster();
  SimulatedStep step = {{model, job, arrangement, book, fidelity}};
  SoundTwin* const twin = fidelity == Fidelity::folded ? book.sound_twin() : nullptr;
  if (twin != nullptr && step.traces.operations() > kFewOperations) {
    run_slowest_replica(step, cluster, *twin);
    // Where that leaves doubt, a second or so is spent on the whole machine.
    constexpr double kMostDoubt = 0.01;
    constexpr double kAffordableOperations = 2e6;
    const double doubt = std::max(step.replay.shortcuts.excess, step.replay.shortcuts.shortfall);
    if (doubt <= kMostDoubt || operation_count(step.traces.longest()) > kAffordableOperations) return step;
  }
  step.machine = {&book.platform(), checked_fold(step.traces.longest(), book, fidelity)};
  step.replay = step.traces.run(step.machine);
  return step;
}

}  // namespace hopcast::planner
