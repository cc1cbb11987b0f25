// The part of TBB that hopcast uses, on plain threads, for the build with ThreadSanitizer. That cannot see how the
// system's TBB orders its tasks, and would report a race for every value that one hands to another.
#pragma once

#include <utility>

namespace tbb {
namespace info {

// More than a small machine has cores, so that threads meet there too.
inline int default_concurrency() { return 4; }

}  // namespace info

namespace this_task_arena {

inline int& limit_of_this_thread() {
  thread_local int limit = info::default_concurrency();
  return limit;
}

inline int max_concurrency() { return limit_of_this_thread(); }

template <class Work>
auto isolate(const Work& work) {
  return work();
}

}  // namespace this_task_arena

class task_arena {
 public:
  static constexpr int automatic = -1;

  explicit task_arena(int threads) : threads_(threads == automatic ? info::default_concurrency() : threads) {}

  template <class Work>
  auto execute(const Work& work) const {
    struct Restorer {
      int outer;
      ~Restorer() { this_task_arena::limit_of_this_thread() = outer; }
    };
    const Restorer restorer = {std::exchange(this_task_arena::limit_of_this_thread(), threads_)};
    return work();
  }

 private:
  int threads_;
};

}  // namespace tbb
