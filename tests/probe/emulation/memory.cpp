#include "memory.hpp"

#include <cstring>

#include <cuda_runtime_api.h>
#include <sys/mman.h>

namespace hopcast::emulation {
namespace {

// Smaller allocations come from the heap, where AddressSanitizer guards their ends. Larger ones take no real memory
// until they are touched.
constexpr std::size_t kLargestOnHeap = 4 << 20;
constexpr std::align_val_t kAlignment{256};

struct Allocation {
  std::size_t bytes = 0;
  int owner = 0;
};

std::map<const char*, Allocation>& allocations() {
  static std::map<const char*, Allocation> by_start;
  return by_start;
}

std::size_t bytes_used_on(int device) {
  std::size_t used = 0;
  for (const auto& [start, allocation] : allocations()) used += allocation.owner == device ? allocation.bytes : 0;
  return used;
}

cudaError_t allocate(void** memory, std::size_t bytes, int owner) {
  const Machine::Access machine;
  wait_as_memory_call(*machine, owner == kPinnedHost ? "cudaHostAlloc" : "cudaMalloc");
  if (owner != kPinnedHost && bytes_used_on(owner) + bytes > machine->settings().memory)
    return cudaErrorMemoryAllocation;
  if (bytes <= kLargestOnHeap) {
    // CUDA does not clear what it hands out.
    constexpr int kLeftOver = 0xcd;
    *memory = std::memset(operator new(bytes, kAlignment), kLeftOver, bytes);
  } else {
    *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*memory == MAP_FAILED) fault("the host has no room for " + std::to_string(bytes) + " bytes");
  }
  allocations()[static_cast<char*>(*memory)] = {bytes, owner};
  return cudaSuccess;
}

cudaError_t release(void* memory) {
  const Machine::Access machine;
  wait_as_memory_call(*machine, "cudaFree");
  const auto entry = allocations().extract(static_cast<char*>(memory));
  if (entry.empty()) fault("memory is freed that was not allocated");
  if (entry.mapped().bytes <= kLargestOnHeap) {
    operator delete(memory, kAlignment);
  } else {
    munmap(memory, entry.mapped().bytes);
  }
  return cudaSuccess;
}

}  // namespace

std::optional<int> owner_of(const void* start, std::size_t bytes) {
  const auto* const first = static_cast<const char*>(start);
  const auto next = allocations().upper_bound(first);
  if (next == allocations().begin()) return std::nullopt;
  const auto& [base, allocation] = *std::prev(next);
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(base);
  if (offset >= allocation.bytes) return std::nullopt;
  if (offset + bytes > allocation.bytes) fault(std::to_string(bytes) + " bytes run past the end of their allocation");
  return allocation.owner;
}

void require_on_device(int device, const void* start, std::size_t bytes, const std::string& use) {
  if (owner_of(start, bytes) != device) fault(use + " is not in the memory of gpu" + std::to_string(device));
}

void wait_as_memory_call(Machine& machine, const std::string& call) {
  std::set<int> devices = {current_device()};
  for (int other = 0; other < machine.settings().gpus; ++other) {
    if (machine.device(other).peers.contains(current_device())) devices.insert(other);
  }
  // Such a call is slow, which gives another thread the time to launch a kernel first.
  constexpr unsigned kLongestUs = 1000;
  if (devices.size() > 1) machine.sleep(std::chrono::microseconds(machine.random_below(kLongestUs)));
  for (const int index : devices) ++machine.device(index).memory_calls;
  machine.wait_for_devices(call, devices);
  for (const int index : devices) --machine.device(index).memory_calls;
}

}  // namespace hopcast::emulation

using namespace hopcast::emulation;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, bytes, current_device()); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return allocate(memory, bytes, kPinnedHost);
}
cudaError_t cudaFree(void* memory) { return release(memory); }
cudaError_t cudaFreeHost(void* memory) { return release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
