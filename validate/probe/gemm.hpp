// GEMMs by cuBLASLt, on operands that hold noise.
#pragma once

#include <map>
#include <tuple>

#include <cublasLt.h>

#include "device.hpp"

namespace hopcast::probe {

// `batch` products of m x k by k x n. Sides are rounded up to the 16 that fp8 needs.
struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int32_t batch = 1;
  bool fp8 = false;
  bool accumulates = false;  // into fp32

  auto operator<=>(const GemmShape&) const = default;
  // Of its largest operand.
  std::size_t bytes() const;
};

// On the current device.
class Gemms {
 public:
  explicit Gemms(std::size_t operand_bytes);

  // Throws Unsupported if the library has no kernel for it.
  void run(const GemmShape& shape, const Stream& stream);
  // Free for other kernels' use too.
  char* input() const { return a_.get(); }
  char* output() const { return c_.get(); }

 private:
  struct Plan {
    std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
    std::shared_ptr<cublasLtMatrixLayoutOpaque_t> a, b, c;
    cublasLtMatmulAlgo_t algorithm = {};
  };

  Plan plan(const GemmShape& shape) const;

  std::shared_ptr<cublasLtContext> handle_;
  Buffer a_, b_, c_, workspace_;
  std::map<GemmShape, Plan> plans_;
};

}  // namespace hopcast::probe
