// What a test chooses about the emulated machine, and the variables that CUDA and NCCL themselves read.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <string>

namespace hopcast::emulation {

inline std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

inline std::int64_t number(const char* name, std::int64_t otherwise) {
  return variable(name).empty() ? otherwise : std::stoll(variable(name));
}

// They are read at the first call, as CUDA reads its own.
struct Settings {
  int gpus = number("EMULATED_GPUS", 2);
  bool has_p2p = number("EMULATED_P2P", 1) != 0;
  int compute_capability = number("EMULATED_CAPABILITY", 89);
  std::size_t memory = number("EMULATED_MEMORY", std::int64_t{24} << 30);
  unsigned seed = number("EMULATED_SEED", 1);
  // Work on more bytes or elements than this is ordered and checked, but moves no data, so real sizes can be played.
  std::size_t largest_moved = number("EMULATED_LARGEST", std::numeric_limits<std::int64_t>::max());
  // The time that it takes to make a context or a communicator.
  int set_up_ms = number("EMULATED_SET_UP_MS", 0);
  // After this long with nothing able to move, it says what is waiting and exits. Zero waits for ever, as a GPU does.
  int stall_ms = number("EMULATED_STALL_MS", 0);

  // Copies of these sizes lose their second half, or never end.
  std::size_t lost_copy = number("EMULATED_LOSS", -1);
  std::size_t hung_copy = number("EMULATED_HANG", -1);
  // The program then behaves as it would with its calls of cudaStreamWaitEvent removed.
  bool ignores_event_waits = number("EMULATED_NO_EVENT_WAITS", 0) != 0;

  int hardware_queues = number("CUDA_DEVICE_MAX_CONNECTIONS", 8);
  bool loads_lazily = variable("CUDA_MODULE_LOADING") != "EAGER";
  bool launches_block = number("CUDA_LAUNCH_BLOCKING", 0) != 0;
  bool orders_communicators = number("NCCL_LAUNCH_ORDER_IMPLICIT", 0) != 0;
};

constexpr int kSms = 128;
constexpr std::size_t kL2Bytes = 256 << 10;

}  // namespace hopcast::emulation
