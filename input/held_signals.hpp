#pragma once

#include <array>
#include <csignal>
#include <mutex>

namespace hopcast::input {

// While it lives, a signal that would end the program is only noted. It is delivered afterwards, to whatever handled
// it before. Blocking the signals would not do, since any other thread could still take them.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  ~HeldSignals();

  bool has_arrived() const;

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU, SIGXFSZ};

  // Handlers belong to the whole process, so threads take turns.
  std::scoped_lock<std::recursive_mutex> turn_;
  std::array<struct sigaction, kSignals.size()> previous_ = {};
};

}  // namespace hopcast::input
