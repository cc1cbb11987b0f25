#include "hopcast/sim/event_queue.hpp"

#include <utility>

namespace hopcast::sim {

std::uint32_t EventQueue::pop() {
  const std::uint32_t key = heap_.front().key;
  remove(key);
  return key;
}

void EventQueue::schedule(std::uint32_t key, Duration time) {
  if (key >= links_.size()) links_.resize(key + 1);
  Link& link = links_[key];
  const bool is_alone = link.place != kNone && link.next == kNone;
  if (!is_alone || time == last_time_) remove(key);
  if (time == last_time_ && last_key_ != kNone) {
    link.previous = last_key_;
    links_[last_key_].next = key;
  } else {
    if (link.place == kNone) {
      link.place = heap_.size();
      heap_.emplace_back();
    }
    sift(link.place, {time, scheduled_++, key});
  }
  last_key_ = key;
  last_time_ = time;
}

void EventQueue::remove(std::uint32_t key) {
  if (key >= links_.size()) return;
  const auto [place, previous, next] = std::exchange(links_[key], {});
  if (key == last_key_) last_key_ = previous;
  if (previous != kNone) links_[previous].next = next;
  if (next != kNone) {
    links_[next].previous = previous;
    links_[next].place = place;
    if (place != kNone) heap_[place].key = next;
  } else if (place != kNone) {
    const Entry last = heap_.back();
    heap_.pop_back();
    if (place < heap_.size()) sift(place, last);
  }
}

void EventQueue::sift(std::size_t hole, Entry entry) {
  const auto fill_from = [&](std::size_t place) {
    heap_[hole] = heap_[place];
    links_[heap_[hole].key].place = hole;
    hole = place;
  };
  while (hole > 0 && entry.before(heap_[(hole - 1) / 2])) fill_from((hole - 1) / 2);
  for (std::size_t child = 2 * hole + 1; child < heap_.size(); child = 2 * hole + 1) {
    if (child + 1 < heap_.size()) child += heap_[child + 1].before(heap_[child]);
    if (!heap_[child].before(entry)) break;
    fill_from(child);
  }
  heap_[hole] = entry;
  links_[entry.key].place = hole;
}

}  // namespace hopcast::sim
