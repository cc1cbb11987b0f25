// The kernels of serving engines, which mostly stream weights or a cache past a few rows. docs/models/serving.md has
// the equations.
#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/cost_models/roofline.hpp"

namespace hopcast::cost_models {
namespace {

// Tensor cores take so many rows at a time.
constexpr double kFewestRows = 16;

// Narrower than the arithmetic, so that the kernel unpacks each element on its way to the tensor cores.
bool is_packed(const traces::Gemm& gemm) { return weight_bytes_of(gemm) < 0.75 * operand_bytes(gemm.precision); }

// A kernel picks a tile to suit its rows, up to 128, and an expert's last tile is half empty on average.
double padded_rows(const traces::Gemm& gemm) {
  constexpr double kTallestTile = 128;
  if (!gemm.is_grouped) return std::ceil(gemm.m / kFewestRows) * kFewestRows;
  return std::max(kFewestRows, gemm.m + std::min(gemm.m, kTallestTile) / 2);
}

}  // namespace

// Seconds, bytes and FLOPs throughout.
struct KernelModel::Served {
  // One family of kernels: dense matrices, experts, or attention to the cache.
  struct Family {
    double fixed = 0;
    double memory_rate = 0;
    double arithmetic_share = 1;
  };

  Family dense;
  Family experts;
  Family cache;
  // What scales for each block add to the fixed time of an fp8 GEMM, and leave of its two rates.
  double block_fixed = 0;
  double block_memory_share = 1;
  double block_flops_share = 1;
  double weight_only_share = 1;
  double unpack_rate = 0;  // weights a second
  double narrow_cache_share = 1;
};

void KernelModel::serve(const topology::Gpu& gpu, const Profile& profile, std::string_view engine) {
  const auto of_engine = [&](std::string_view name) { return profile.get(name, engine); };
  const auto of_gpu = [&](std::string_view name) { return profile.get(name, name_of(gpu.generation)); };
  const auto memory_rate = [&](double share) { return std::min(1.0, share) * gpu.memory_rate.bytes_per_second(); };
  const double fixed_scale = of_gpu("serving.fixed_scale");
  fixed_ *= of_engine("serving.kernel_fixed_share") * fixed_scale;
  attention_flops_ *= of_engine("serving.prefill_attention_share");
  elementwise_share_ = profile.get("serving.elementwise_share");
  power_gains_.fp4 *= profile.get("serving.fp4_share");

  // Tensor cores that are cut down far below what the power allows, as the H20's are, leave loads, epilogues and
  // softmax no slower, so those weigh less beside the arithmetic. A GeForce card's are discounted already.
  const double overheads = gpu.is_geforce ? 1 : std::min(1.0, clock_flops_ / power_flops_);
  for (double* overhead : {&ramp_depth_, &grouped_ramp_depth_, &feed_width_}) *overhead *= overheads;
  for (double& share : attention_shares_) share = 1 / (1 + overheads * (1 / share - 1));

  const double experts_gain = of_gpu("serving.experts_gain");
  served_ = std::make_shared<Served>(Served{
      .dense = {fixed_ + 1e-6 * profile.get("serving.matrix_fixed_us"), memory_rate(of_gpu("serving.weights_share"))},
      .experts = {1e-6 * of_engine("serving.experts_fixed_us") * fixed_scale,
                  memory_rate(experts_gain * of_engine("serving.experts_memory_share")),
                  experts_gain * of_engine("serving.experts_flops_share")},
      .cache = {1e-6 * of_engine("serving.cache_fixed_us") * fixed_scale,
                memory_rate(of_gpu("serving.cache_gain") * of_engine("serving.cache_memory_share")),
                of_gpu("serving.cache_flops_share")},
      .block_fixed = 1e-6 * of_engine("serving.block_scaling_us") * fixed_scale,
      .block_memory_share = profile.get("serving.block_memory_share"),
      .block_flops_share = of_gpu("serving.block_flops_share"),
      .weight_only_share = of_gpu("serving.weight_only_share"),
      .unpack_rate = 1e9 * profile.get("serving.unpack_billions_per_sm") * sms_,
      .narrow_cache_share = of_gpu("serving.narrow_cache_share")});
}

// The keys are split over all the SMs. The kernels for latents take 64 queries at a time.
KernelTime KernelModel::cache_time(const traces::Gemm& gemm) const {
  constexpr double kWidestHead = 1024;
  const double tile = gemm.k > kWidestHead ? 64 : kFewestRows;
  const double flops = 2 * gemm.batch * std::ceil(gemm.m / tile) * tile * gemm.n * gemm.k;
  const Served::Family& cache = served_->cache;
  const double flop_rate = attention_flops_ * cache.arithmetic_share * (is_packed(gemm) ? attention_fp8_gain_ : 1);
  const double memory_rate = cache.memory_rate * (is_packed(gemm) ? served_->narrow_cache_share : 1);
  return roofline(cache.fixed, flops / flop_rate, bytes_moved(gemm) / memory_rate);
}

// Kernels for experts and for packed weights deal their tiles out evenly, so they have no waves.
double KernelModel::streamed_arithmetic_seconds(const traces::Gemm& gemm) const {
  double rate = std::min(clock_flops_ * gain_of(gemm.precision, clock_gains_, clock_flops_),
                         power_flops_ * gain_of(gemm.precision, power_gains_, power_flops_));
  if (gemm.is_grouped) rate *= served_->experts.arithmetic_share;
  if (is_packed(gemm)) rate *= served_->weight_only_share;
  const double weights = gemm.batch * gemm.n * gemm.k;
  const double products = 2 * padded_rows(gemm) * weights / rate;
  const double ramp = ramp_depth_ + (gemm.is_grouped ? grouped_ramp_depth_ : 0);
  const double epilogues = 2 * gemm.batch * gemm.m * gemm.n * ramp / clock_flops_;
  return epilogues + (is_packed(gemm) ? overlapped(products, weights / served_->unpack_rate) : products);
}

KernelTime KernelModel::served_time(const traces::Gemm& gemm) const {
  if (gemm.reads_cache) return cache_time(gemm);
  const Served::Family& family = gemm.is_grouped ? served_->experts : served_->dense;
  double arithmetic = gemm.is_grouped || is_packed(gemm) ? streamed_arithmetic_seconds(gemm) : arithmetic_seconds(gemm);
  double memory = bytes_moved(gemm) / family.memory_rate;
  double fixed = family.fixed;
  if (gemm.has_fine_scales && gemm.precision == traces::Precision::fp8) {
    arithmetic /= served_->block_flops_share;
    memory /= served_->block_memory_share;
    fixed += served_->block_fixed;
  }
  return roofline(gemm.continues ? 0 : fixed, arithmetic, memory);
}

}  // namespace hopcast::cost_models
