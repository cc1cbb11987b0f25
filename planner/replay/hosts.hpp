// Plays the host thread of each class of ranks. A host runs ahead of its GPU, turning operations into tasks, until it
// has to wait for one of them.
#pragma once

#include <deque>
#include <vector>

#include "hopcast/planner/replay/task_factory.hpp"

namespace hopcast::planner {

class Hosts {
 public:
  // Refers to all of these, and adds its streams to the graph.
  Hosts(const traces::Trace& trace, const Folding& folding, TaskFactory& factory, sim::Engine& engine,
        sim::TaskGraph& graph);

  // Plays the trace from the engine's present time. Once all of it has been issued, `issued` is called, if it is
  // given, and the trace may be started again.
  void start(sim::Callback issued = {});

  // The last task of each stream that has any.
  std::vector<sim::TaskId> last_tasks() const;

 private:
  struct Host {
    const traces::Program* program = nullptr;
    std::vector<std::vector<sim::TaskId>> awaited;  // by stream: what its next task must wait for
    std::vector<std::size_t> collectives;           // by communicator: how many it has issued
    std::size_t call = 0;
    int repetition = 0;
    std::size_t op = 0;
    sim::Duration clock;
  };
  // Where the members of a group find each other's tasks.
  struct Meeting {
    std::vector<std::pair<sim::TaskId, sim::WorkId>> collectives;
    std::deque<sim::TaskId> sends;  // not yet received
    std::deque<sim::TaskId> receives;
  };

  sim::StreamId stream_of(int id, int stream) const { return first_stream_ + id * trace_.streams.size() + stream; }
  void resume(int id);
  bool issue(int id, const BoundOp& bound);
  sim::TaskId meet(int id, const BoundOp& bound);
  void match(Meeting& meeting, sim::TaskId task, bool receives);

  const traces::Trace& trace_;
  const Folding& folding_;
  TaskFactory& factory_;
  sim::Engine& engine_;
  sim::TaskGraph& graph_;
  sim::StreamId first_stream_ = sim::kNone;
  std::vector<Host> hosts_;
  std::vector<Meeting> meetings_;  // by class of group
  std::size_t issuing_ = 0;        // hosts that have not reached the end of their programs
  sim::Callback issued_;
};

}  // namespace hopcast::planner
