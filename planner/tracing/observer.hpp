// What a replay tells of itself beyond its totals.
#pragma once

#include <functional>

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/planner/replay/task_factory.hpp"

namespace hopcast::planner {

struct FinishedRun {
  const traces::Trace& trace;
  const Folding& folding;
  TaskFactory& works;
  const sim::Timeline& timeline;

  // Each operation of a class of ranks in order of issue, with its task. A Join has none.
  void walk(int rank_class, const std::function<void(const BoundOp&, sim::TaskId)>& visit) const;
  // When the operation itself began, after any recorded pause.
  sim::Duration start_of(const traces::Op& op, sim::TaskId task) const;
  // Null unless it moves data.
  const Price* price_of(const BoundOp& bound) const { return works.info(bound.work).price; }
};

struct Observer {
  // As sim::Engine::observe tells them, with the time. May be empty.
  std::function<void(sim::Duration, sim::FlowId, const sim::Demand&, double)> rates;
  std::function<void(const FinishedRun&)> finished;
};

Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
              const Observer& observer);

}  // namespace hopcast::planner
