#include "hopcast/traces/lowering/casts.hpp"

#include <algorithm>

#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"

namespace hopcast::traces {
namespace {

// Passes that only look for the largest values. Delayed scaling takes those of earlier steps, and a block's are found
// while it is cast. Rows and columns need a pass each. NVFP4 has a scale for the whole tensor above those of its
// blocks.
int scaling_passes(const Job& job) {
  if (job.precision == Precision::fp4) return 1;
  switch (fp8_recipe(job)) {
    case Fp8Recipe::tensorwise:
      return 1;
    case Fp8Recipe::rowwise:
      return 2;
    case Fp8Recipe::delayed:
    case Fp8Recipe::blockwise:
    case Fp8Recipe::mxfp8:
      break;
  }
  return 0;
}

}  // namespace

ElementCost::Pass cast_cost(const Job& job) {
  // The operand is read once, and written both ways round, since the backward pass multiplies its transpose.
  const int passes = scaling_passes(job);
  const double written = 2 * operand_bytes(job.precision);
  if (fuses_elementwise(job)) {
    // The kernel that makes the operand looks for its largest value. If the scale is known beforehand it casts too,
    // which spares the 16-bit copy of the half of the operands that norms and activations make.
    const bool is_scale_known = job.precision == Precision::fp8 && fp8_recipe(job) == Fp8Recipe::delayed;
    return {(kHalf * std::max(1, passes) + written) / (is_scale_known ? 2 : 1), 1};
  }
  ElementCost::Pass cost = {kHalf * (1 + passes) + written, 1 + passes};
  if (job.framework.native_layers) {
    // In eager PyTorch the absolute value, the cast to fp32, the product and the clamp each write a tensor.
    constexpr double kFloat = sizeof(float);
    cost.bytes += 2 * kHalf + 3 * 2 * kFloat;
    cost.kernels += 4;
  }
  return cost;
}

bool has_fine_scales(const Job& job) {
  const Fp8Recipe recipe = fp8_recipe(job);
  const bool may_be_fp8 = job.serves() ? job.framework.is_engine : job.precision == Precision::fp8;
  return may_be_fp8 && recipe != Fp8Recipe::delayed && recipe != Fp8Recipe::tensorwise;
}

}  // namespace hopcast::traces
