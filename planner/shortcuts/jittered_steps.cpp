#include "hopcast/planner/shortcuts/jittered_steps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/folded_run.hpp"
#include "hopcast/sim/watch.hpp"

namespace hopcast::planner {
namespace {

// By class of rank, that of its slowest.
std::vector<double> drawn_slowdowns(const FoldedMachine& machine, const topology::Cluster& real, Jitter jitter,
                                    int step) {
  sim::check_in();
  const Folding& folding = machine.folding;
  std::vector<double> slowdowns(folding.ranks.size());
  for (traces::Rank rank = 0; rank < std::ssize(folding.class_of_rank); ++rank) {
    const int id = folding.class_of_rank[rank];
    // A machine that stands for one replica has only that replica's slow GPUs. Any other has them all already.
    const double flaw = machine.slowdowns.empty() ? 1 : std::min(machine.slowdowns[id], 1 / real.speed(rank));
    double& worst = slowdowns[id];
    worst = std::max(worst, flaw * jitter_slowdown(jitter, step, rank));
  }
  return slowdowns;
}

// A guess at the step that ranks the draws. The busiest class sets the pace while the pipeline is full, and all take
// their turn while it fills and drains.
double guessed_seconds(const std::vector<double>& slowdowns, const Usage& usage, double filling_share) {
  double most = 0;
  double sum = 0;
  for (std::size_t id = 0; id < slowdowns.size(); ++id) {
    most = std::max(most, usage.compute_seconds[id] * slowdowns[id]);
    sum += usage.compute_seconds[id] * slowdowns[id];
  }
  return std::lerp(most, sum / static_cast<double>(slowdowns.size()), filling_share);
}

}  // namespace

JitteredSteps jittered_steps(const SimulatedStep& step, const topology::Cluster& real, Jitter jitter,
                             Fidelity fidelity) {
  constexpr double kFewInAllSteps = 1e7;
  std::vector<std::vector<double>> draws(jitter.steps);
  tbb::parallel_for(0, jitter.steps,
                    [&](int index) { draws[index] = drawn_slowdowns(step.machine, real, jitter, index); });
  std::vector<sim::Duration> times(jitter.steps);
  const auto simulate = [&](const std::vector<int>& chosen) {
    const auto play = [&](std::size_t place) {
      times[chosen[place]] = step.traces.run({step.machine.platform, step.machine.folding, draws[chosen[place]]}).time;
    };
    // One step at a time, so that all threads stop soon after one is interrupted.
    tbb::parallel_for(std::size_t(), chosen.size(), play, tbb::simple_partitioner());
  };
  std::vector<int> order(jitter.steps);
  std::iota(order.begin(), order.end(), 0);
  constexpr int kFewSteps = 5;
  if (fidelity != Fidelity::folded || jitter.steps <= kFewSteps ||
      jitter.steps * step.traces.operations() <= kFewInAllSteps) {
    simulate(order);
    return {std::move(times), jitter.steps};
  }

  Usage usage;
  const Replay even = step.traces.run({step.machine.platform, step.machine.folding}, &usage);
  std::vector<double> guesses;
  for (const std::vector<double>& draw : draws)
    guesses.push_back(guessed_seconds(draw, usage, even.split.bubble / even.time));
  std::ranges::stable_sort(order, {}, [&](int index) { return guesses[index]; });
  const auto at = [&](double share) { return order[static_cast<std::size_t>(std::ceil(share * jitter.steps)) - 1]; };
  const std::vector<int> anchors = {order[0], at(0.5), at(0.99)};
  simulate(anchors);
  for (const int index : order) {
    const bool is_fast = guesses[index] <= guesses[anchors[1]];
    const int end = anchors[is_fast ? 0 : 2];
    const double span = guesses[end] - guesses[anchors[1]];
    const double way = span == 0 ? 0 : (guesses[index] - guesses[anchors[1]]) / span;
    if (std::ranges::count(anchors, index) == 0)
      times[index] = times[anchors[1]] + (times[end] - times[anchors[1]]) * way;
  }
  return {std::move(times), static_cast<int>(anchors.size())};
}

}  // namespace hopcast::planner
