// The two sides of a kernel's time: its arithmetic, and its memory traffic.
#pragma once

#include <cmath>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::cost_models {

// The larger of two overlapped times, and 19% more where they are equal, since overlap is never perfect.
inline double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

// From the seconds of a kernel's three parts.
inline KernelTime roofline(double fixed, double arithmetic, double memory) {
  return {sim::seconds(fixed + overlapped(arithmetic, memory)), memory > arithmetic};
}

inline double weight_bytes_of(const traces::Gemm& gemm) {
  return gemm.weight_bytes > 0 ? gemm.weight_bytes : operand_bytes(gemm.precision);
}

// Each operand is read once, and the result is written once.
inline double bytes_moved(const traces::Gemm& gemm) {
  const double operands = (gemm.m * operand_bytes(gemm.precision) + gemm.n * weight_bytes_of(gemm)) * gemm.k;
  return gemm.batch * (operands + gemm.m * gemm.n * gemm.output_bytes);
}

}  // namespace hopcast::cost_models
