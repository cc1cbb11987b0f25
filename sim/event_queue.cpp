#include "hopcast/sim/event_queue.hpp"

#include <utility>

namespace hopcast::sim {

std::uint32_t EventQueue::pop() {
  const std::uint32_t key = heap_.front().key;
  remove(key);
  return key;
}

void EventQueue::schedule(std::uint32_t key, Duration time) {
  if (key >= places_.size()) places_.resize(key + 1, kNone);
  if (places_[key] == kNone) {
    places_[key] = heap_.size();
    heap_.emplace_back();
  }
  sift(places_[key], {time, scheduled_++, key});
}

void EventQueue::remove(std::uint32_t key) {
  if (key >= places_.size() || places_[key] == kNone) return;
  const std::size_t hole = std::exchange(places_[key], kNone);
  const Entry last = heap_.back();
  heap_.pop_back();
  if (hole < heap_.size()) sift(hole, last);
}

void EventQueue::sift(std::size_t hole, Entry entry) {
  const auto fill_from = [&](std::size_t place) {
    heap_[hole] = heap_[place];
    places_[heap_[hole].key] = hole;
    hole = place;
  };
  while (hole > 0 && entry.before(heap_[(hole - 1) / 2])) fill_from((hole - 1) / 2);
  for (std::size_t child = 2 * hole + 1; child < heap_.size(); child = 2 * hole + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1].before(heap_[child])) ++child;
    if (!heap_[child].before(entry)) break;
    fill_from(child);
  }
  heap_[hole] = entry;
  places_[entry.key] = hole;
}

}  // namespace hopcast::sim
