// GEMMs by cuBLASLt and memory-bound kernels, on operands that hold noise.
#pragma once

#include <cstdint>
#include <map>

#include <cublasLt.h>

#include "rotating_buffer.hpp"

namespace hopcast::probe {

enum class GemmType { fp16, bf16, fp8 };
const char* name_of(GemmType type);

// Whether the current device has tensor cores for it.
bool has_bf16();

// `batch` products of m x k by k x n. Sides are rounded up to the 16 that fp8 needs.
struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int32_t batch = 1;
  GemmType type = GemmType::bf16;
  bool accumulates = false;  // into fp32
  int spare_sms = 0;         // that it leaves to other kernels

  auto operator<=>(const GemmShape&) const = default;
  std::size_t weight_bytes() const;
  // With the weights.
  std::size_t input_bytes() const;
  std::size_t output_bytes() const;
};

// On the current device, and on one stream at a time.
class ComputeKernels {
 public:
  // The most that any one kernel is to read, and to write.
  ComputeKernels(std::size_t input_bytes, std::size_t output_bytes, const Stream& stream);

  // It must come before a shape's first use, while no kernel waits for a peer or for the host: cuBLASLt loads a kernel
  // when it first runs, and waits until the device is idle to do so. Throws Unsupported if there is no such kernel.
  void load(const GemmShape& shape, const Stream& stream);
  void gemm(const GemmShape& shape, const Stream& stream);
  // Reads that many bytes, and writes as many.
  void move(std::size_t bytes, const Stream& stream);

 private:
  struct Plan {
    std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
    std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, c;
    cublasLtMatmulAlgo_t algorithm = {};
  };

  Plan plan(const GemmShape& shape) const;

  std::shared_ptr<cublasLtContext> handle_;
  // No kernel writes the inputs, so they stay finite.
  RotatingBuffer inputs_;
  RotatingBuffer outputs_;
  Buffer workspace_;
  std::map<GemmShape, Plan> plans_;
};

}  // namespace hopcast::probe
