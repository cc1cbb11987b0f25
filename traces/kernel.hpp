// GPU kernels by shape alone. The cost models give them a time.
#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "hopcast/sim/units.hpp"

namespace hopcast::traces {

// A job chooses among the first three. The others are of captured scripts: fp32 with tensor cores, and without.
enum class Precision { fp16, bf16, fp8, tf32, fp32 };
inline constexpr std::array<std::string_view, 3> kPrecisionNames = {"fp16", "bf16", "fp8"};
constexpr std::string_view name_of(Precision value) { return kPrecisionNames.at(static_cast<int>(value)); }
constexpr double operand_bytes(Precision value) { return std::array{2, 2, 1, 4, 4}[static_cast<int>(value)]; }

// A job chooses among the first four. `inference` is a serving library's kernel, the one that is measured alone.
enum class AttentionKernel { unfused, flash1, flash2, cudnn, inference };
inline constexpr std::array<std::string_view, 4> kAttentionKernelNames = {"unfused", "flash1", "flash2", "cudnn"};
constexpr std::string_view name_of(AttentionKernel value) { return kAttentionKernelNames.at(static_cast<int>(value)); }

// `batch` products of m x k by k x n.
struct Gemm {
  double m = 0;
  double n = 0;
  double k = 0;
  Precision precision = Precision::bf16;
  double batch = 1;
  double output_bytes = 2;  // of traffic per element: 8 to add into fp32
  double weight_bytes = 0;  // per element of k x n, if it is stored narrower than `precision`
  bool continues = false;   // it is a part of one long kernel, whose tiles run on from part to part
};

struct FusedAttention {
  double batch = 0;
  double seq_len = 0;
  double heads = 0;
  double kv_heads = 0;
  double head_dim = 0;
  AttentionKernel kernel = AttentionKernel::cudnn;
  bool backward = false;
  bool causal = true;
  double keys = 0;  // that every query meets, if it is not causal
  Precision precision = Precision::bf16;
};

// Kernels whose time is their memory traffic: norms, activations, casts, the optimizer.
struct MemoryBound {
  sim::Bytes traffic;  // read and written, by all of them
  int kernels = 1;

  auto operator<=>(const MemoryBound&) const = default;
};

using Kernel = std::variant<Gemm, FusedAttention, MemoryBound>;

}  // namespace hopcast::traces
