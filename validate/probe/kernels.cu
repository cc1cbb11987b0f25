#include <algorithm>

#include "device.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

template <class Step>
__global__ void each_index(Step step, std::size_t count) {
  const std::size_t threads = static_cast<std::size_t>(gridDim.x) * blockDim.x;
  for (std::size_t i = static_cast<std::size_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads)
    step(i);
}

// It gives up after about a tenth of a second, since under a debugger or a sanitizer a launch may block the host.
__global__ void hold(const volatile int* released) {
  constexpr long long kMostCycles = 200'000'000;
  const long long start = clock64();
  while (*released == 0 && clock64() - start < kMostCycles) {
  }
}

}  // namespace

template <class Step>
void launch(const Step& step, std::size_t count, void* stream) {
  constexpr unsigned kThreads = 256;
  const auto blocks = static_cast<unsigned>(std::clamp<std::size_t>((count + kThreads - 1) / kThreads, 1, 1 << 20));
  each_index<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(step, count);
  HOPCAST_CHECK(cudaGetLastError());
}

void launch_hold(int* released, void* stream) {
  hold<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(released);
  HOPCAST_CHECK(cudaGetLastError());
}

#include "launches.inc"

}  // namespace hopcast::probe
