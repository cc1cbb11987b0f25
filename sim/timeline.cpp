#include "hopcast/sim/timeline.hpp"

#include <algorithm>

namespace hopcast::sim {

std::vector<TaskId> critical_path(const Timeline& timeline) {
  std::vector<TaskId> path;
  for (TaskId task = timeline.last; task != kNone; task = timeline.spans[task].cause) path.push_back(task);
  std::reverse(path.begin(), path.end());
  return path;
}

}  // namespace hopcast::sim
