// See task_arena.h.
#pragma once

#include <algorithm>
#include <future>
#include <vector>

#include "task_arena.h"

namespace tbb {

struct simple_partitioner {};

// Each thread takes every nth index. They share no counter, which would order their work and so hide a race.
template <class Index, class Body>
void parallel_for(Index first, Index last, const Body& body, simple_partitioner /*partitioner*/ = {}) {
  const int limit = this_task_arena::max_concurrency();
  const Index threads = std::min<Index>(limit, last - first);
  const auto work_from = [&](Index start) {
    task_arena(limit).execute([&] {
      for (Index index = start; index < last; index += threads) body(index);
    });
  };
  std::vector<std::future<void>> others;
  for (Index thread = 1; thread < threads; ++thread)
    others.push_back(std::async(std::launch::async, work_from, first + thread));
  work_from(first);
  for (std::future<void>& other : others) other.get();
}

}  // namespace tbb
