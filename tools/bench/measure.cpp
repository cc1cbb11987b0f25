#include "hopcast/tools/bench/measure.hpp"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <memory>
#include <system_error>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace hopcast::bench {
namespace {

[[noreturn]] void run_child(const Simulator& simulator, std::span<double> finishes, rlim_t most_cpu_seconds) noexcept {
  const rlimit cpu = {most_cpu_seconds, most_cpu_seconds + 1};
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CPU, &cpu);
  setrlimit(RLIMIT_CORE, &no_core);
  simulator(finishes);
  _exit(0);
}

}  // namespace

Measurement measure(const Simulator& simulator, std::size_t flows, int most_cpu_seconds) {
  const std::size_t size = flows * sizeof(double);
  void* shared = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  const std::shared_ptr<void> unmap(shared, [size](void* address) { munmap(address, size); });
  const std::span finishes(static_cast<double*>(shared), flows);

  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) run_child(simulator, finishes, most_cpu_seconds);
  int status = 0;
  rusage usage = {};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0)
    throw std::system_error(errno, std::generic_category(), "fork");

  const auto seconds = [](const timeval& time) { return time.tv_sec + time.tv_usec / 1e6; };
  Measurement result = {seconds(usage.ru_utime) + seconds(usage.ru_stime), sim::kibibytes(usage.ru_maxrss)};
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGXCPU) return result;
  if (status != 0) throw std::runtime_error("a simulator failed");
  result.finishes.assign(finishes.begin(), finishes.end());
  return result;
}

}  // namespace hopcast::bench
