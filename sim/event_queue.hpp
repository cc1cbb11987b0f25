#pragma once

#include <cstdint>
#include <vector>

#include "hopcast/sim/demand.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::sim {

// Small integer keys ordered by time, then by when they were scheduled. A key can be moved or taken out, so a
// flow whose rate changes leaves nothing stale behind.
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

    bool before(const Entry& other) const { return time != other.time ? time < other.time : order < other.order; }
  };

  void sift(std::size_t hole, Entry entry);

  std::vector<Entry> heap_;
  std::vector<std::uint32_t> places_;  // by key
  std::uint64_t scheduled_ = 0;
};

}  // namespace hopcast::sim
