// NCCL's tuner interface (src/include/plugin/tuner/). Each NCCL loads the newest version that it knows.
#pragma once

#include <cstddef>
#include <cstdint>

namespace hopcast::tuner {

enum Result { kSuccess = 0, kInvalidArgument = 4 };

using Logger = void (*)(int level, unsigned long subsystems, const char* file, int line, const char* format, ...);

// Version 5, from NCCL 2.28.
struct Interface {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, std::size_t ranks, std::size_t nodes, Logger log,
                 void* nvlink_domains, void* constants);
  // Whatever its type says, `costs` is one array of algorithms x protocols floats.
  Result (*choose)(void* context, int operation, std::size_t bytes, int pipelined, float** costs, int algorithms,
                   int protocols, int registered, int* channels);
  Result (*finalize)(void* context);
};

// From NCCL 2.22.
struct InterfaceV3 {
  const char* name;
  Result (*init)(std::size_t ranks, std::size_t nodes, Logger log, void** context);
  Result (*choose)(void* context, int operation, std::size_t bytes, int pipelined, float** costs, int algorithms,
                   int protocols, int* channels);
  Result (*finalize)(void* context);
};

// From NCCL 2.24.
struct InterfaceV4 {
  const char* name;
  decltype(InterfaceV3::init) init;
  decltype(Interface::choose) choose;
  Result (*finalize)(void* context);
};

// From NCCL 2.30.
struct InterfaceV6 {
  Interface common;
  // If it is null, NCCL keeps its own size.
  Result (*choose_chunk)(void* context, int operation, std::size_t bytes, int algorithm, int protocol, int channels,
                         std::size_t* chunk_bytes);
};

}  // namespace hopcast::tuner
