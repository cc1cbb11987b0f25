#include "hopcast/input/held_signals.hpp"

#include <atomic>

namespace hopcast::input {
namespace {

std::recursive_mutex& handlers_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

// Zero if none has arrived. A signal's handler can reach nothing else.
std::atomic<int>& held_signal() {
  static std::atomic<int> number = 0;
  return number;
}

void hold_signal(int number) { held_signal() = number; }

}  // namespace

HeldSignals::HeldSignals() : turn_(handlers_mutex()) {
  struct sigaction holding = {};
  holding.sa_handler = hold_signal;
  holding.sa_flags = SA_RESTART;
  for (std::size_t index = 0; index < kSignals.size(); ++index) {
    sigaction(kSignals[index], nullptr, &previous_[index]);
    // A signal that is ignored, as under nohup, stays so.
    if (previous_[index].sa_handler != SIG_IGN) sigaction(kSignals[index], &holding, nullptr);
  }
}

HeldSignals::~HeldSignals() {
  for (std::size_t index = 0; index < kSignals.size(); ++index) sigaction(kSignals[index], &previous_[index], nullptr);
  if (const int number = held_signal().exchange(0); number != 0) std::raise(number);
}

bool HeldSignals::has_arrived() const { return held_signal() != 0; }

}  // namespace hopcast::input
