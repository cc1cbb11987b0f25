#include <algorithm>

#include "device.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

#ifdef __CUDACC__
template <class Step>
__global__ void each_index(Step step, std::size_t count) {
  const std::size_t threads = static_cast<std::size_t>(gridDim.x) * blockDim.x;
  for (std::size_t i = static_cast<std::size_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads)
    step(i);
}
#endif

}  // namespace

template <class Step>
void launch(const Step& step, std::size_t count, [[maybe_unused]] void* stream) {
#ifdef __CUDACC__
  constexpr unsigned kThreads = 256;
  const auto blocks = static_cast<unsigned>(std::clamp<std::size_t>((count + kThreads - 1) / kThreads, 1, 1 << 20));
  each_index<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(step, count);
  HOPCAST_CHECK(cudaGetLastError());
#else
  for (std::size_t i = 0; i < count; ++i) step(i);
#endif
}

template void launch(const Fill&, std::size_t, void*);
template void launch(const Move&, std::size_t, void*);
template void launch(const Route&, std::size_t, void*);
template void launch(const Place&, std::size_t, void*);
template void launch(const Pack&, std::size_t, void*);
template void launch(const Unpack&, std::size_t, void*);
template void launch(const Combine&, std::size_t, void*);

}  // namespace hopcast::probe
