// What happened in a run, and why.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

using TaskId = std::uint32_t;
using WorkId = std::uint32_t;
using StreamId = std::uint32_t;

struct Span {
  Duration start;
  Duration end;
  WorkId work = kNone;
  // The predecessor that finished last. Between its end and `start`, the task was waiting to be released.
  TaskId cause = kNone;
};

struct Timeline {
  std::deque<Span> spans;                    // by task
  std::vector<std::vector<TaskId>> streams;  // each in order
  TaskId last = kNone;                       // to finish

  Duration end_of(TaskId task) const { return task == kNone ? Duration() : spans[task].end; }
  Duration end() const { return end_of(last); }
};

// The chain of causes that leads to the last task, in order of time.
std::vector<TaskId> critical_path(const Timeline& timeline);

}  // namespace hopcast::sim
