#include "hopcast/sim/watch.hpp"

#include <utility>

namespace hopcast::sim {
namespace {

const Watch*& newest_watch() {
  thread_local const Watch* watch = nullptr;
  return watch;
}

}  // namespace

Watch::Watch(std::function<void()> check) : check_(std::move(check)), outer_(std::exchange(newest_watch(), this)) {}

Watch::~Watch() { newest_watch() = outer_; }

void check_in() {
  for (const Watch* watch = newest_watch(); watch != nullptr; watch = watch->outer_) watch->check_();
}

}  // namespace hopcast::sim
