#include "hopcast/sim/task_graph.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

namespace hopcast::sim {

WorkId TaskGraph::define(Work work) {
  works_.push_back(std::move(work));
  return works_.size() - 1;
}

StreamId TaskGraph::add_stream(std::string name) {
  stream_names_.push_back(std::move(name));
  timeline_.streams.emplace_back();
  return stream_names_.size() - 1;
}

TaskId TaskGraph::add(WorkId work, int releases) {
  tasks_.push_back({.releases = static_cast<std::uint32_t>(releases)});
  timeline_.spans.push_back({.work = work});
  return tasks_.size() - 1;
}

void TaskGraph::depend(TaskId task, TaskId predecessor) {
  if (tasks_[task].releases == 0) throw std::logic_error("a released task cannot gain a predecessor");
  if (predecessor == kNone) return;
  Task& earlier = tasks_[predecessor];
  if (earlier.state == State::finished) {
    TaskId& cause = timeline_.spans[task].cause;
    if (timeline_.end_of(predecessor) >= timeline_.end_of(cause)) cause = predecessor;
    return;
  }
  if (free_edge_ == kNone) {
    free_edge_ = edges_.size();
    edges_.emplace_back();
  }
  const std::uint32_t edge = std::exchange(free_edge_, edges_[free_edge_].next);
  edges_[edge] = {task, std::exchange(earlier.first_edge, edge)};
  ++tasks_[task].predecessors;
}

TaskId TaskGraph::last_on(StreamId stream, std::size_t after) const {
  const std::vector<TaskId>& tasks = timeline_.streams[stream];
  return after < tasks.size() ? tasks[tasks.size() - 1 - after] : kNone;
}

void TaskGraph::enqueue(TaskId task, StreamId stream) {
  depend(task, last_on(stream));
  timeline_.streams[stream].push_back(task);
}

void TaskGraph::release(TaskId task, Duration not_before) {
  if (tasks_[task].releases == 0) throw std::logic_error("a task was released too often");
  --tasks_[task].releases;
  // Until the task starts, its span holds the earliest time at which it may.
  Duration& start = timeline_.spans[task].start;
  start = std::max(start, not_before);
  start_if_ready(task);
}

void TaskGraph::on_finish(TaskId task, Callback callback) {
  tasks_[task].has_callback = true;
  callbacks_[task] = std::move(callback);
}

void TaskGraph::start_if_ready(TaskId id) {
  if (tasks_[id].predecessors > 0 || tasks_[id].releases > 0) return;
  const Duration wait = timeline_.spans[id].start - engine_.now();
  if (wait > Duration()) {
    engine_.set_timer(wait, [this, id] { start(id); });
  } else {
    start(id);
  }
}

void TaskGraph::start(TaskId id) {
  Span& span = timeline_.spans[id];
  const Work& work = works_[span.work];
  tasks_[id].state = State::running;
  span.start = engine_.now();
  if (work.hold != kNone) tasks_[id].hold = engine_.start(work.hold, kUnlimited, {});
  // Even empty work ends through the queue, so that a long chain of it cannot overflow the stack.
  if (work.demand == kNone) {
    engine_.set_timer(work.latency, [this, id] { run_body(id); });
  } else if (work.latency > Duration()) {
    engine_.start_after(work.latency, work.demand, work.amount, [this, id] { finish(id); });
  } else {
    engine_.start(work.demand, work.amount, [this, id] { finish(id); });
  }
}

void TaskGraph::run_body(TaskId id) {
  const Work& work = works_[timeline_.spans[id].work];
  if (work.body) {
    work.body([this, id] { finish(id); });
  } else {
    finish(id);
  }
}

void TaskGraph::finish(TaskId id) {
  Task& task = tasks_[id];
  task.state = State::finished;
  timeline_.spans[id].end = engine_.now();
  timeline_.last = id;
  ++finished_;
  if (task.hold != kNone) engine_.stop(task.hold);
  while (task.first_edge != kNone) {
    const std::uint32_t edge = task.first_edge;
    const TaskId successor = edges_[edge].successor;
    task.first_edge = std::exchange(edges_[edge].next, std::exchange(free_edge_, edge));
    timeline_.spans[successor].cause = id;
    --tasks_[successor].predecessors;
    start_if_ready(successor);
  }
  if (task.has_callback) callbacks_.extract(id).mapped()();
}

Timeline TaskGraph::run() {
  engine_.run();
  if (finished_ < tasks_.size()) throw Deadlock(deadlock_report());
  return std::move(timeline_);
}

std::string TaskGraph::describe(TaskId id) const {
  std::vector<std::string> streams;
  for (StreamId stream = 0; stream < stream_names_.size(); ++stream) {
    const std::vector<TaskId>& tasks = timeline_.streams[stream];
    if (std::find(tasks.begin(), tasks.end(), id) != tasks.end()) streams.push_back(stream_names_[stream]);
  }
  const std::string& name = works_[timeline_.spans[id].work].name;
  return streams.empty() ? fmt::format("'{}'", name) : fmt::format("'{}' on {}", name, fmt::join(streams, " and "));
}

// From the head of each stuck stream, follows who waits for whom, to a cycle or to a task that can never run.
std::string TaskGraph::deadlock_report() const {
  constexpr int kMostLines = 24;
  const auto unfinished = [&](TaskId id) { return tasks_[id].state != State::finished; };
  std::vector<TaskId> waits_for(tasks_.size(), kNone);
  std::vector<TaskId> heads;
  for (const std::vector<TaskId>& stream : timeline_.streams) {
    const auto head = std::find_if(stream.begin(), stream.end(), unfinished);
    if (head != stream.end()) heads.push_back(*head);
  }
  for (TaskId id = 0; id < tasks_.size(); ++id) {
    if (heads.empty() && unfinished(id)) heads.push_back(id);
    for (auto edge = tasks_[id].first_edge; edge != kNone; edge = edges_[edge].next) {
      waits_for[edges_[edge].successor] = id;
    }
  }

  std::string report =
      fmt::format("deadlock at {} with {} tasks unfinished", to_string(engine_.now()), tasks_.size() - finished_);
  std::vector<bool> told(tasks_.size());
  int lines = 0;
  for (const TaskId head : heads) {
    for (TaskId id = head; id != kNone && !told[id]; id = waits_for[id]) {
      if (++lines > kMostLines) return report + "\n  ...";
      told[id] = true;
      const std::string reason = waits_for[id] != kNone    ? "waits for " + describe(waits_for[id])
                                 : tasks_[id].releases > 0 ? "waits for a party that never reaches it"
                                                           : "gets no share of its resources";
      report += fmt::format("\n  {} {}", describe(id), reason);
    }
  }
  return report;
}

}  // namespace hopcast::sim
