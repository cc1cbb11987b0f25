// Tasks that wait for each other and run in order on streams. Tasks can be added while the graph runs.
#pragma once

#include <deque>
#include <functional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "hopcast/sim/engine.hpp"
#include "hopcast/sim/timeline.hpp"

namespace hopcast::sim {

// What a task does: it waits out the latency, then moves `amount` on `demand` or runs `body`, if it has either.
// Defined once, and shared by any number of tasks.
struct Work {
  std::string name;
  Duration latency;
  DemandId demand = kNone;
  double amount = 0;
  // Drawn for as long as the task runs, whatever its progress.
  DemandId hold = kNone;
  // For work that drives the engine itself. It calls `done` once, at its end.
  std::function<void(Callback done)> body;
};

// Names the tasks that wait on each other, and their streams.
struct Deadlock : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class TaskGraph {
 public:
  explicit TaskGraph(Engine& engine) : engine_(engine) {}

  WorkId define(Work work);
  StreamId add_stream(std::string name);

  // A task starts once it has been released `releases` times, once by each party to it, and all its predecessors
  // have finished. Predecessors and streams are given before the last release.
  TaskId add(WorkId work, int releases = 1);
  void depend(TaskId task, TaskId predecessor);
  // A task may be on several streams, as a collective is on one of each member.
  void enqueue(TaskId task, StreamId stream);
  void release(TaskId task, Duration not_before = {});
  // Set before the last release.
  void on_finish(TaskId task, Callback callback);

  // The stream's last task, or the one that has `after` tasks behind it. kNone if there is none.
  TaskId last_on(StreamId stream, std::size_t after = 0) const;

  // Runs the engine to its end, and hands over the timeline. Throws Deadlock if tasks remain.
  Timeline run();

 private:
  enum class State : std::uint8_t { waiting, running, finished };
  struct Task {
    std::uint32_t first_edge = kNone;
    std::uint32_t predecessors = 0;  // unfinished
    std::uint32_t releases = 0;      // still to come
    FlowId hold = kNone;
    State state = State::waiting;
    bool has_callback = false;
  };
  struct Edge {
    TaskId successor = kNone;
    std::uint32_t next = kNone;
  };

  void start_if_ready(TaskId id);
  void start(TaskId id);
  void run_body(TaskId id);
  void finish(TaskId id);
  std::string describe(TaskId id) const;
  std::string deadlock_report() const;

  Engine& engine_;
  std::deque<Work> works_;
  std::vector<std::string> stream_names_;
  std::deque<Task> tasks_;
  std::vector<Edge> edges_;
  std::uint32_t free_edge_ = kNone;
  std::unordered_map<TaskId, Callback> callbacks_;
  std::size_t finished_ = 0;
  Timeline timeline_;
};

}  // namespace hopcast::sim
