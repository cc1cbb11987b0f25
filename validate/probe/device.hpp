// Owners of CUDA's resources, and checks of its return codes.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <cuda_runtime_api.h>

namespace hopcast::probe {

// What this machine cannot do, rather than something that went wrong.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const std::string message = std::string(what) + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw Unsupported(message);
  throw std::runtime_error(message);
}

#define HOPCAST_CHECK(call) check(call, #call)

using Buffer = std::shared_ptr<char>;
using Stream = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;

// These belong to the current device.
inline Buffer device_buffer(std::size_t bytes) {
  void* memory = nullptr;
  HOPCAST_CHECK(cudaMalloc(&memory, bytes + 1));
  return {static_cast<char*>(memory), cudaFree};
}

inline Buffer pinned_buffer(std::size_t bytes) {
  void* memory = nullptr;
  HOPCAST_CHECK(cudaHostAlloc(&memory, bytes + 1, cudaHostAllocPortable | cudaHostAllocMapped));
  return {static_cast<char*>(memory), cudaFreeHost};
}

inline Stream make_stream(int priority = 0) {
  cudaStream_t stream = nullptr;
  HOPCAST_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority));
  return {stream, cudaStreamDestroy};
}

inline Event make_event(unsigned flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  HOPCAST_CHECK(cudaEventCreateWithFlags(&event, flags));
  return {event, cudaEventDestroy};
}

inline int attribute(cudaDeviceAttr name) {
  int device = 0;
  int value = 0;
  HOPCAST_CHECK(cudaGetDevice(&device));
  HOPCAST_CHECK(cudaDeviceGetAttribute(&value, name, device));
  return value;
}

inline void use(int device) { HOPCAST_CHECK(cudaSetDevice(device)); }
inline void await(const Stream& stream) { HOPCAST_CHECK(cudaStreamSynchronize(stream.get())); }
inline void copy(void* to, const void* from, std::size_t bytes, const Stream& stream) {
  HOPCAST_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream.get()));
}

inline void record(const Event& event, const Stream& stream) {
  HOPCAST_CHECK(cudaEventRecord(event.get(), stream.get()));
}
// The stream waits for the event as it was last recorded, so the event can be recorded again at once.
inline void wait_for(const Event& event, const Stream& stream) {
  HOPCAST_CHECK(cudaStreamWaitEvent(stream.get(), event.get(), 0));
}

inline bool can_reach(int from, int to) {
  int can = 0;
  if (from != to) HOPCAST_CHECK(cudaDeviceCanAccessPeer(&can, from, to));
  return can != 0;
}

// Peer access is on both ways for as long as it lives. NCCL leaves it on between its ranks, and then it stays so.
class PeerAccess {
 public:
  PeerAccess(int a, int b) {
    for (const auto& [from, to] : {std::pair(a, b), {b, a}}) {
      use(from);
      const cudaError_t status = cudaDeviceEnablePeerAccess(to, 0);
      if (status == cudaErrorPeerAccessAlreadyEnabled) {
        // The check after the next launch would otherwise find this error.
        cudaGetLastError();
        continue;
      }
      check(status, "cudaDeviceEnablePeerAccess");
      turned_on_.emplace_back(from, to);
    }
  }
  PeerAccess(const PeerAccess&) = delete;
  ~PeerAccess() {
    for (const auto& [from, to] : turned_on_) {
      if (cudaSetDevice(from) == cudaSuccess) cudaDeviceDisablePeerAccess(to);
    }
  }

 private:
  std::vector<std::pair<int, int>> turned_on_;
};

}  // namespace hopcast::probe
