// Device memory that hands out another part of itself for each use. Work that is repeated on the same bytes would find
// them in the L2 cache, as no real job does.
#pragma once

#include <algorithm>

#include "device.hpp"
#include "steps.hpp"

namespace hopcast::probe {

class RotatingBuffer {
 public:
  // On the current device. A round uses at least half of it, so at least twice the cache.
  explicit RotatingBuffer(std::size_t largest_use)
      : bytes_(std::max<std::size_t>(largest_use, 4UL * attribute(cudaDevAttrL2CacheSize))),
        memory_(device_buffer(bytes_)) {}

  void fill(const Stream& stream) const {
    launch(Fill{reinterpret_cast<std::uint16_t*>(memory_.get()), 1}, bytes_ / 2, stream.get());
  }

  // Aligned as cudaMalloc's own memory is, which cuBLASLt takes for granted.
  char* next(std::size_t bytes) {
    constexpr std::size_t kAlignment = 256;
    if (offset_ + bytes > bytes_) offset_ = 0;
    char* const part = memory_.get() + offset_;
    offset_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return part;
  }

 private:
  std::size_t bytes_;
  Buffer memory_;
  std::size_t offset_ = 0;
};

}  // namespace hopcast::probe
