// The two halves of a replay, for callers that run one folding several times.
#pragma once

#include "hopcast/planner/tracing/observer.hpp"

namespace hopcast::planner {

// Of all the ranks.
double operation_count(const traces::Trace& trace);

// Throws TooLarge past kMostOperations.
Folding checked_fold(const traces::Trace& trace, PriceBook& book, Fidelity fidelity, const KeptApart& apart = {});

// `slowdowns` of compute are by class of rank, if there are any. `prepare` is called before the first task is issued.
Replay run_folded(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
                  Fidelity fidelity, std::span<const double> slowdowns, const Observer* observer = nullptr,
                  const std::function<void(sim::Engine&, TaskFactory&)>& prepare = {});

// By how much a rank's compute is slower in one of the steps.
double jitter_slowdown(Jitter jitter, int step, traces::Rank rank);

}  // namespace hopcast::planner
