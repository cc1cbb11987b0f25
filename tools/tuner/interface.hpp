// Version 5 of NCCL's tuner interface, which NCCL 2.28 and later load (src/include/plugin/tuner/tuner_v5.h).
#pragma once

#include <cstddef>
#include <cstdint>

namespace hopcast::tuner {

enum Result { kSuccess = 0, kInvalidArgument = 4 };

using Logger = void (*)(int level, unsigned long subsystems, const char* file, int line, const char* format, ...);

struct Interface {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, std::size_t ranks, std::size_t nodes, Logger log,
                 void* nvlink_domains, void* constants);
  // Whatever its type says, `costs` is one array of algorithms x protocols floats.
  Result (*choose)(void* context, int operation, std::size_t bytes, int pipelined, float** costs, int algorithms,
                   int protocols, int registered, int* channels);
  Result (*finalize)(void* context);
};

}  // namespace hopcast::tuner
