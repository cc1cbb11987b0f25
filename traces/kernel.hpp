// GPU kernels by shape alone. The cost models give them a time.
#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "hopcast/sim/units.hpp"

namespace hopcast::traces {

// A job chooses among the first four. The others are of captured scripts: fp32 with tensor cores, and without.
enum class Precision { fp16, bf16, fp8, fp4, tf32, fp32 };
inline constexpr std::array<std::string_view, 4> kPrecisionNames = {"fp16", "bf16", "fp8", "fp4"};
// Those that a KV cache or a probed GEMM may have.
inline constexpr std::array<std::string_view, 3> kWholeBytePrecisionNames = {"fp16", "bf16", "fp8"};
constexpr std::string_view name_of(Precision value) { return kPrecisionNames.at(static_cast<int>(value)); }
// NVFP4 has a byte of scale for every 16 elements.
constexpr double operand_bytes(Precision value) {
  return std::array{2.0, 2.0, 1.0, 9.0 / 16, 4.0, 4.0}[static_cast<int>(value)];
}
constexpr bool is_narrow(Precision value) { return value == Precision::fp8 || value == Precision::fp4; }

// A job chooses among the first six. `inference` is a serving library's kernel, the one that is measured alone.
enum class AttentionKernel { unfused, flash1, flash2, cudnn, flash3, flash4, inference };
inline constexpr std::array<std::string_view, 6> kAttentionKernelNames = {"unfused", "flash1", "flash2",
                                                                          "cudnn",   "flash3", "flash4"};
constexpr std::string_view name_of(AttentionKernel value) { return kAttentionKernelNames.at(static_cast<int>(value)); }

// `batch` products of m x k by k x n.
struct Gemm {
  double m = 0;
  double n = 0;
  double k = 0;
  Precision precision = Precision::bf16;
  double batch = 1;
  double output_bytes = 2;       // of traffic per element: 8 to add into fp32
  double weight_bytes = 0;       // per element of k x n, if it is stored narrower than `precision`
  bool continues = false;        // it is a part of one long kernel, whose tiles run on from part to part
  bool has_fine_scales = false;  // its fp8 operands are scaled by the row or the block, and not as a whole
  bool is_grouped = false;       // the products are of experts, whose rows are known only at run time
  bool reads_cache = false;      // it is attention in decode, and its "weights" are keys and values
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
  // A few long passes that every framework runs at the memory's rate, as those over the logits are.
  bool is_streaming = false;

  auto operator<=>(const MemoryBound&) const = default;
};

using Kernel = std::variant<Gemm, FusedAttention, MemoryBound>;

}  // namespace hopcast::traces
