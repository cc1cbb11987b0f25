#pragma once

#include <cstdint>
#include <vector>

#include "hopcast/sim/demand.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::sim {

// Small integer keys ordered by time, then by when they were scheduled. A key can be moved or taken out, so a
// flow whose rate changes leaves nothing stale behind.
//
// Ranks in step schedule many keys in a row for one time. Such keys form a chain, of which only the head is in the
// heap.
class EventQueue {
 public:
  bool empty() const { return heap_.empty(); }
  Duration next_time() const { return heap_.front().time; }
  std::uint32_t pop();

  // Adds the key, or moves it if it is there.
  void schedule(std::uint32_t key, Duration time);
  // Does nothing if the key is not there.
  void remove(std::uint32_t key);

 private:
  struct Entry {
    Duration time;
    std::uint64_t order = 0;
    std::uint32_t key = 0;

    // Without a branch, which a heap would mispredict half the time.
    bool before(const Entry& other) const {
      return time.picoseconds() - (order < other.order) < other.time.picoseconds();
    }
  };

  struct Link {
    std::uint32_t place = kNone;  // in the heap, if it heads a chain
    std::uint32_t previous = kNone;
    std::uint32_t next = kNone;
  };

  void sift(std::size_t hole, Entry entry);

  std::vector<Entry> heap_;
  std::vector<Link> links_;  // by key
  std::uint64_t scheduled_ = 0;
  std::uint32_t last_key_ = kNone;  // to be scheduled
  Duration last_time_;
};

}  // namespace hopcast::sim
