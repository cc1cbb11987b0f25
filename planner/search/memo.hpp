#pragma once

#include <map>
#include <mutex>

namespace hopcast::planner {

// Remembers the value of each key. Safe to share between threads, two of which may work out the same value at once.
template <class Key, class Value, class Map = std::map<Key, Value>>
class Memo {
 public:
  template <class WorkOut>
  const Value& get(const Key& key, const WorkOut& work_out) {
    std::unique_lock lock(mutex_);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;
    lock.unlock();
    Value value = work_out();
    lock.lock();
    return values_.emplace(key, std::move(value)).first->second;
  }

 private:
  std::mutex mutex_;
  Map values_;
};

}  // namespace hopcast::planner
