#include "hopcast/cost_models/kernels.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

// The larger of two overlapped times, and 19% more where they are equal, since overlap is never perfect.
double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

}  // namespace

KernelModel::KernelModel(const topology::Gpu& gpu, const Profile& profile) : sms_(gpu.sms) {
  const auto get = [&](std::string_view name) { return profile.get(name, name_of(gpu.generation)); };
  fixed_ = get("kernel.fixed_us") * 1e-6;
  memory_rate_ = gpu.memory_rate.bytes_per_second() * get("kernel.memory_share");
  clock_flops_ = gpu.fp16_flops * get("gemm.peak_share");
  power_flops_ = get("gemm.tflops_at_400w") * 1e12 * std::sqrt(gpu.watts / 400);
  // A GPU described with more FLOP/s than its generation's power allows is taken at its word.
  power_flops_ = std::max(power_flops_, 0.45 * gpu.fp16_flops);
  fp8_clock_gain_ = std::max(1.0, gpu.fp8_flops / gpu.fp16_flops);
  fp8_power_gain_ = get("gemm.fp8_gain");
  ramp_depth_ = get("gemm.ramp_depth");
  feed_width_ = get("gemm.feed_width");
  attention_share_ = get("attention.gemm_share");
  attention_ramp_ = get("attention.ramp_blocks");
  attention_fixed_ = get("attention.fixed_us") * 1e-6;
  flash2_speed_ = get("attention.flash2_speed");
  flash1_speed_ = flash2_speed_ * profile.get("attention.flash1_speed");
  backward_speed_ = get("attention.backward_speed");
}

KernelModel::KernelModel(const topology::Gpu& gpu, const Profile& profile, std::string_view framework)
    : KernelModel(gpu, profile) {
  const double sustained =
      profile.get("kernel.sustained_share", name_of(gpu.generation)) * profile.get("kernel.library_share", framework);
  clock_flops_ *= sustained;
  power_flops_ *= sustained;
  elementwise_share_ = profile.get("kernel.elementwise_share", framework);
}

sim::Duration KernelModel::time(const traces::Kernel& kernel) const {
  return sim::seconds(std::visit([&](const auto& shape) { return seconds(shape); }, kernel));
}

// Output tiles run in waves, one to an SM. A small tile waits for its operands, and a half-empty wave takes a whole
// wave's time unless the library splits k to fill it.
double KernelModel::tiled_seconds(const traces::Gemm& gemm, double rows, double columns) const {
  const double tiles = gemm.batch * std::ceil(gemm.m / rows) * std::ceil(gemm.n / columns);
  const bool is_fp8 = gemm.precision == traces::Precision::fp8;
  const double gain = is_fp8 ? fp8_clock_gain_ : 1;
  const double per_depth = std::max(rows * columns, feed_width_ * (rows + columns) / 2) * 2 * sms_ / clock_flops_;
  double best = sim::kUnlimited;
  for (const double splits : {1, 2, 4, 8}) {
    // The partial sums of a split cost about another prologue and epilogue.
    const double depth = gemm.k / splits / gain + ramp_depth_ * (splits > 1 ? 2 : 1);
    const double waves = tiles * splits / sms_;
    best = std::min(best, (gemm.continues ? waves : std::ceil(waves)) * depth * per_depth);
  }
  return best;
}

double KernelModel::seconds(const traces::Gemm& gemm) const {
  constexpr std::array<std::array<double, 2>, 9> kTiles = {
      {{256, 128}, {128, 256}, {192, 128}, {128, 192}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {16, 64}}};
  double tiled = sim::kUnlimited;
  for (const auto& [rows, columns] : kTiles) tiled = std::min(tiled, tiled_seconds(gemm, rows, columns));

  const bool is_fp8 = gemm.precision == traces::Precision::fp8;
  const double flops = 2 * gemm.batch * gemm.m * gemm.n * gemm.k;
  const double powered = flops / (power_flops_ * (is_fp8 ? fp8_power_gain_ : 1));
  const double operand = is_fp8 ? 1 : 2;
  const double weight = gemm.weight_bytes > 0 ? gemm.weight_bytes : operand;
  const double bytes =
      gemm.batch * ((gemm.m * operand + gemm.n * weight) * gemm.k + gemm.m * gemm.n * gemm.output_bytes);
  return (gemm.continues ? 0 : fixed_) + overlapped(std::max(tiled, powered), bytes / memory_rate_);
}

// Query block i of a head meets key blocks 0..i. The blocks are spread over the SMs, longest first.
double KernelModel::seconds(const traces::FusedAttention& attention) const {
  using traces::AttentionKernel;
  const double block = std::min(128.0, std::ceil(attention.seq_len / 16) * 16);
  const double blocks = std::ceil(attention.seq_len / block);
  const double total = attention.batch * attention.heads * blocks * ((blocks + 1) / 2 + attention_ramp_);
  const double steps = overlapped(total / sms_, blocks + attention_ramp_);

  double speed = 1;
  if (attention.kernel == AttentionKernel::flash1) speed = flash1_speed_;
  if (attention.kernel == AttentionKernel::flash2) speed = flash2_speed_;
  if (attention.kernel == AttentionKernel::cudnn) speed = std::max(1.0, flash2_speed_);
  const double rate = std::min(clock_flops_, power_flops_) * std::min(1.0, attention_share_ * speed) / sms_;
  // Heads are padded to a multiple of 32. The softmax costs the same whatever their width, as much as 32 of it.
  const double width = (std::ceil(attention.head_dim / 32) * 32 + 32) * 128 / (128 + 32);
  // Two products forward; five backward, where the scores are computed again.
  const double passes = attention.backward ? 2.5 / backward_speed_ : 1;
  const double bytes =
      2 * attention.batch * attention.seq_len * attention.head_dim * 2 * (attention.heads + attention.kv_heads);
  return attention_fixed_ + passes * overlapped(steps * 4 * block * block * width / rate, bytes / memory_rate_);
}

double KernelModel::seconds(const traces::MemoryBound& kernel) const {
  return kernel.kernels * fixed_ + kernel.traffic.count() / (memory_rate_ * elementwise_share_);
}

HostCosts host_costs(const Profile& profile, std::string_view framework) {
  const auto get = [&](std::string_view name) { return sim::microseconds(profile.get(name, framework)); };
  return {get("host.launch_us"), get("host.collective_us"), get("host.pass_us"), get("host.routing_us")};
}

}  // namespace hopcast::cost_models
