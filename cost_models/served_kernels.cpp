// The kernels of serving engines, which mostly stream weights or a cache past a few rows. docs/models/serving.md has the
// equations.
#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/cost_models/roofline.hpp"

namespace hopcast::cost_models {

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
  double weight_only_share = 1;
  double unpack_rate = 0;  // weights a second
  double narrow_cache_share = 1;
};

void KernelModel::serve(const topology::Gpu& gpu, const Profile& profile, std::string_view engine) {
  constexpr double kMostMemoryShare = 0.97;
  const auto of_engine = [&](std::string_view name) { return profile.get(name, engine); };
  const auto of_gpu = [&](std::string_view name) { return profile.get(name, name_of(gpu.generation)); };
  const auto memory_rate = [&](double gain) {
    return std::min(memory_rate_ * gain, kMostMemoryShare * gpu.memory_rate.bytes_per_second());
  };
  const double fixed_scale = of_gpu("serving.fixed_scale");
  fixed_ *= of_engine("serving.kernel_fixed_share") * fixed_scale;
  attention_flops_ *= of_engine("serving.prefill_attention_share");
  elementwise_share_ = profile.get("serving.elementwise_share");

  const double experts_gain = of_gpu("serving.experts_gain");
  served_ = std::make_shared<Served>(Served{
      .dense = {fixed_ + 1e-6 * profile.get("serving.matrix_fixed_us"), memory_rate(of_gpu("serving.weights_gain"))},
      .experts = {1e-6 * of_engine("serving.experts_fixed_us") * fixed_scale,
                  memory_rate(experts_gain * of_engine("serving.experts_memory_share")),
                  experts_gain * of_engine("serving.experts_flops_share")},
      .cache = {1e-6 * of_engine("serving.cache_fixed_us") * fixed_scale,
                memory_rate(of_gpu("serving.cache_gain") * of_engine("serving.cache_memory_share")),
                of_gpu("serving.cache_flops_share")},
      .weight_only_share = of_gpu("serving.weight_only_share"),
      .unpack_rate = 1e9 * of_gpu("serving.unpack_billions_per_sm") * sms_,
      .narrow_cache_share = of_gpu("serving.narrow_cache_share")});
}

double KernelModel::served_seconds(const traces::Gemm& gemm) const {
  // Narrower than the arithmetic, so that the kernel unpacks each element on its way to the tensor cores.
  const bool is_packed = weight_bytes_of(gemm) < 0.75 * operand_bytes(gemm.precision);
  if (gemm.reads_cache) {
    // The keys are split over all the SMs. Tensor cores take 16 queries at a time, and the kernels for latents 64.
    constexpr double kWidestHead = 1024;
    const double tile = gemm.k > kWidestHead ? 64 : 16;
    const double flops = 2 * gemm.batch * std::ceil(gemm.m / tile) * tile * gemm.n * gemm.k;
    const Served::Family& cache = served_->cache;
    const double flop_rate = attention_flops_ * cache.arithmetic_share * (is_packed ? attention_fp8_gain_ : 1);
    const double memory_rate = cache.memory_rate * (is_packed ? served_->narrow_cache_share : 1);
    return cache.fixed + overlapped(flops / flop_rate, bytes_moved(gemm) / memory_rate);
  }
  const Served::Family& family = gemm.is_grouped ? served_->experts : served_->dense;
  double arithmetic = arithmetic_seconds(gemm) / family.arithmetic_share;
  if (is_packed) {
    const double unpacking = gemm.batch * gemm.n * gemm.k / served_->unpack_rate;
    arithmetic = std::max(arithmetic / served_->weight_only_share, unpacking);
  }
  return (gemm.continues ? 0 : family.fixed) + overlapped(arithmetic, bytes_moved(gemm) / family.memory_rate);
}

}  // namespace hopcast::cost_models
