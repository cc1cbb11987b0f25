// The memory that CUDA has handed out. Each of these needs the machine's lock.
#pragma once

#include <optional>

#include "machine.hpp"

namespace hopcast::emulation {

constexpr int kPinnedHost = -1;

// The device of these bytes, kPinnedHost, or nothing for pageable memory. It is a fault if they overrun an allocation.
std::optional<int> owner_of(const void* start, std::size_t bytes);

// It is a fault if the bytes are anywhere else.
void require_on_device(int device, const void* start, std::size_t bytes, const std::string& use);

// A call that maps or unmaps memory waits for the current device, and for every device with access to its memory.
void wait_as_memory_call(Machine& machine, const std::string& call);

}  // namespace hopcast::emulation
