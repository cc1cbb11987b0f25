#include <atomic>
#include <chrono>
#include <csignal>
#include <iostream>

#include <unistd.h>

#include "hopcast/tools/cli/command_line.hpp"

namespace {

using Clock = std::chrono::steady_clock;

// A signal's handler can reach nothing else.
std::atomic<Clock::time_point>& first_interrupt() {
  static std::atomic<Clock::time_point> time = Clock::time_point::max();
  return time;
}

// By the signal itself, so that a shell's loop ends too.
void end_as_interrupted() {
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

// Programs such as timeout send one interrupt twice, to the process and to its group.
void on_interrupt(int /*signal*/) {
  const Clock::time_point now = Clock::now();
  if (now < first_interrupt().load()) first_interrupt() = now;
  if (now - first_interrupt().load() > std::chrono::milliseconds(200)) end_as_interrupted();
}

// Until a search first asks, there is nothing to save, and Ctrl-C ends the program as usual.
bool was_interrupted() {
  [[maybe_unused]] static const auto previous = std::signal(SIGINT, on_interrupt);
  return first_interrupt().load() != Clock::time_point::max();
}

}  // namespace

int main(int argc, char** argv) {
  const int status = hopcast::tools::run_command_line(
      {argv + 1, argv + argc}, {std::cout, std::cerr, isatty(STDERR_FILENO) == 1, was_interrupted});
  if (status == hopcast::tools::kInterrupted) end_as_interrupted();
  return status;
}
