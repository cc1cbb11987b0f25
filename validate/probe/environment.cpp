#include "environment.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <map>
#include <string_view>

#include <unistd.h>

namespace hopcast::probe {
namespace {

struct Setting {
  const char* name;
  const char* value;
};

// A kernel that waits for a peer must hold up nothing else.
constexpr std::array kSafeSettings = {
    // Streams that share a hardware queue wait for each other. Megatron's users export 1.
    Setting{"CUDA_DEVICE_MAX_CONNECTIONS", "32"},
    // With 1, a launch blocks the host until the kernel has ended.
    Setting{"CUDA_LAUNCH_BLOCKING", "0"},
    // With 1, an operation waits for those launched before it on other communicators.
    Setting{"NCCL_LAUNCH_ORDER_IMPLICIT", "0"},
    // With 1, communicators that are split from one parent share the stream that orders their operations.
    Setting{"NCCL_COMM_SPLIT_SHARE_RESOURCES", "0"},
    // With GROUP, a launch blocks until the communicator's other threads launch too.
    Setting{"NCCL_LAUNCH_MODE", "PARALLEL"},
    // With 0, the first kernel that needs a larger stack waits for those that are running.
    Setting{"NCCL_SET_STACK_SIZE", "1"},
    // With 1, NCCL allocates memory when it first uses an algorithm, in the middle of a run.
    Setting{"NCCL_RUNTIME_CONNECT", "0"},
    // With 0, a communicator is returned before it can be used.
    Setting{"NCCL_COMM_BLOCKING", "1"}};

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
};

// Slurm is last, since the others may run within it.
constexpr std::array kLaunchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};

int whole_number(const char* name, int least, int most) {
  const std::string_view text = std::getenv(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= least && number <= most) return number;
  throw std::invalid_argument(std::string(name) + ": expected a number from " + std::to_string(least) + " to " +
                              std::to_string(most) + ", not '" + std::string(text) + "'");
}

}  // namespace

void read_launcher(Options& options) {
  constexpr int kMostProcesses = 1 << 20;
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  for (const Launcher& launcher : kLaunchers) {
    if (!is_set(launcher.rank) || !is_set(launcher.size) || !is_set(launcher.local_rank)) continue;
    options.processes = whole_number(launcher.size, 1, kMostProcesses);
    options.process = whole_number(launcher.rank, 0, options.processes - 1);
    options.local_process = whole_number(launcher.local_rank, 0, options.processes - 1);
    return;
  }
}

Json force_safe_settings(bool may_use_nccl) {
  Json forced;
  const auto force = [&](const Setting& setting) {
    setenv(setting.name, setting.value, /*replace=*/1);
    forced[setting.name] = setting.value;
  };
  std::ranges::for_each(kSafeSettings, force);
  // Loading a kernel at its first launch waits for those that are running. Loading all at the start is slow.
  if (may_use_nccl) force({"CUDA_MODULE_LOADING", "EAGER"});
  return forced;
}

Json nccl_settings() {
  std::map<std::string, std::string> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::size_t equals = text.find('=');
    if (text.starts_with("NCCL_")) settings[text.substr(0, equals)] = text.substr(equals + 1);
  }
  for (const Setting& forced : kSafeSettings) settings.erase(forced.name);
  return settings;
}

}  // namespace hopcast::probe
