// CUDA's devices, streams, events and copies, as far as the probe uses them.
#include <cstring>
#include <utility>

#include <cuda_runtime_api.h>

#include "memory.hpp"

using namespace hopcast::emulation;

namespace {

// On the emulation's clock.
constexpr double kCopySetUpUs = 2;
constexpr double kCopyBytesPerUs = 25e3;
// CUDA takes a copy of this much pageable memory and returns. With more, or as the target, the call blocks.
constexpr std::size_t kLargestStaged = 64 << 10;

Work copy_of(void* to, const void* from, std::size_t bytes, const Settings& settings) {
  const bool hangs = bytes == settings.hung_copy;
  const std::size_t moved = bytes > settings.largest_moved ? 0 : bytes == settings.lost_copy ? bytes / 2 : bytes;
  const auto advance = [=] {
    if (hangs) return Progress::none;
    std::memcpy(to, from, moved);
    return Progress::finished;
  };
  return {"a copy", advance, kCopySetUpUs + bytes / kCopyBytesPerUs};
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorPeerAccessAlreadyEnabled:
      return "peer access is already enabled";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    default:
      return "emulated failure";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = Machine::Access()->settings().gpus;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  const Machine::Access machine;
  const Settings& settings = machine->settings();
  std::strcpy(properties->name, settings.compute_capability < 80 ? "emulated Tesla T4" : "emulated RTX 4090");
  properties->multiProcessorCount = kSms;
  properties->major = settings.compute_capability / 10;
  properties->minor = settings.compute_capability % 10;
  properties->totalGlobalMem = settings.memory;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrMultiProcessorCount, kSms},
      {cudaDevAttrL2CacheSize, kL2Bytes},
      {cudaDevAttrComputeCapabilityMajor, Machine::Access()->settings().compute_capability / 10}};
  *value = values.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* /*text*/, int /*length*/, int /*device*/) { return cudaSuccess; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const Machine::Access machine;
  if (device < 0 || device >= machine->settings().gpus) return cudaErrorInvalidDevice;
  current_device() = device;
  if (!std::exchange(machine->device(device).has_context, true))
    machine->sleep(std::chrono::milliseconds(machine->settings().set_up_ms));
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  *can = Machine::Access()->settings().has_p2p ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  const Machine::Access machine;
  if (!machine->settings().has_p2p) return cudaErrorPeerAccessUnsupported;
  return machine->device(current_device()).peers.insert(peer).second ? cudaSuccess : cudaErrorPeerAccessAlreadyEnabled;
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  const Machine::Access machine;
  return machine->device(current_device()).peers.erase(peer) > 0 ? cudaSuccess : cudaErrorPeerAccessNotEnabled;
}

cudaError_t cudaDeviceSynchronize() {
  Machine::Access()->wait_for_devices("cudaDeviceSynchronize", {current_device()});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  *stream = new CUstream_st{Machine::Access()->make_stream()};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Machine::Access machine;
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const Machine::Access machine;
  machine->wait_for("cudaStreamSynchronize", stream->last);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{current_device(), (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Machine::Access machine;
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Machine::Access machine;
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  event->recorded = machine->issue(*stream, {"an event"});
  return cudaSuccess;
}

// The stream waits for the event as it was last recorded, whatever is recorded later.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Machine::Access machine;
  if (!machine->settings().ignores_event_waits)
    machine->issue(*stream, {.name = "a wait for an event", .after = {event->recorded}});
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Machine::Access machine;
  for (const CUevent_st* event : {start, end}) {
    if (!event->is_timed || event->recorded == nullptr) return cudaErrorInvalidResourceHandle;
    if (!event->recorded->finished) return cudaErrorNotReady;
  }
  *milliseconds = static_cast<float>((end->recorded->end_us - start->recorded->end_us) / 1000);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  const Machine::Access machine;
  const bool from_pageable = !owner_of(from, bytes);
  const bool to_pageable = !owner_of(to, bytes);
  if (from_pageable && !to_pageable && bytes <= kLargestStaged) {
    const auto staged = std::make_shared<std::string>(static_cast<const char*>(from), bytes);
    Work work = copy_of(to, staged->data(), bytes, machine->settings());
    work.advance = [staged, copy = work.advance] { return copy(); };
    machine->issue(*stream, std::move(work));
    return cudaSuccess;
  }
  const WorkPointer issued = machine->issue(*stream, copy_of(to, from, bytes, machine->settings()));
  if (from_pageable || to_pageable) machine->wait_for("a copy of pageable memory", issued);
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
