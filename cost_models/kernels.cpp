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
  fp32_flops_ = get("gemm.fp32_gflops_per_sm") * 1e9 * sms_ * profile.get("gemm.fp32_share");
  has_tf32_ = gpu.has_bf16();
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

// Over `rate`, which is of 16-bit operands. Tensor cores take TF32 at half of that.
double KernelModel::gain_of(traces::Precision precision, double fp8_gain, double rate) const {
  using traces::Precision;
  if (precision == Precision::tf32 && has_tf32_) return 0.5;
  if (precision == Precision::tf32 || precision == Precision::fp32) return fp32_flops_ / rate;
  return precision == Precision::fp8 ? fp8_gain : 1;
}

// Output tiles run in waves, one to an SM. A small tile waits for its operands, and a half-empty wave takes a whole
// wave's time unless the library splits k to fill it.
double KernelModel::tiled_seconds(const traces::Gemm& gemm, double rows, double columns) const {
  const double tiles = gemm.batch * std::ceil(gemm.m / rows) * std::ceil(gemm.n / columns);
  const double gain = gain_of(gemm.precision, fp8_clock_gain_, clock_flops_);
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

  const double flops = 2 * gemm.batch * gemm.m * gemm.n * gemm.k;
  const double powered = flops / (power_flops_ * gain_of(gemm.precision, fp8_power_gain_, power_flops_));
  const double operand = operand_bytes(gemm.precision);
  const double weight = gemm.weight_bytes > 0 ? gemm.weight_bytes : operand;
  const double bytes =
      gemm.batch * ((gemm.m * operand + gemm.n * weight) * gemm.k + gemm.m * gemm.n * gemm.output_bytes);
  return (gemm.continues ? 0 : fixed_) + overlapped(std::max(tiled, powered), bytes / memory_rate_);
}

// Under a causal mask, query block i of a head meets key blocks 0..i. The blocks are spread over the SMs, longest
// first.
double KernelModel::seconds(const traces::FusedAttention& attention) const {
  using traces::AttentionKernel;
  const double block = std::min(128.0, std::ceil(attention.seq_len / 16) * 16);
  const double blocks = std::ceil(attention.seq_len / block);
  const double most_key_blocks = attention.causal ? blocks : std::ceil(attention.keys / 16) * 16 / block;
  const double mean_key_blocks = attention.causal ? (blocks + 1) / 2 : most_key_blocks;
  const double total = attention.batch * attention.heads * blocks * (mean_key_blocks + attention_ramp_);
  const double steps = overlapped(total / sms_, most_key_blocks + attention_ramp_);

  double speed = 1;
  if (attention.kernel == AttentionKernel::flash1) speed = flash1_speed_;
  if (attention.kernel == AttentionKernel::flash2) speed = flash2_speed_;
  if (attention.kernel == AttentionKernel::cudnn) speed = std::max(1.0, flash2_speed_);
  const double on_tensor_cores = std::min(clock_flops_, power_flops_) * std::min(1.0, attention_share_ * speed);
  const double rate = (attention.precision == traces::Precision::fp32 ? fp32_flops_ : on_tensor_cores) / sms_;
  // Heads are padded to a multiple of 32. The softmax costs the same whatever their width, as much as 32 of it.
  const double width = (std::ceil(attention.head_dim / 32) * 32 + 32) * 128 / (128 + 32);
  // Two products forward; five backward, where the scores are computed again.
  const double passes = attention.backward ? 2.5 / backward_speed_ : 1;
  const double keys = attention.causal ? attention.seq_len : attention.keys;
  const double rows = attention.batch * (attention.seq_len * attention.heads + keys * attention.kv_heads);
  const double bytes = 2 * rows * attention.head_dim * operand_bytes(attention.precision);
  return attention_fixed_ + passes * overlapped(steps * 4 * block * block * width / rate, bytes / memory_rate_);
}

double KernelModel::seconds(const traces::MemoryBound& kernel) const {
  return kernel.kernels * fixed_ + kernel.traffic.count() / (memory_rate_ * elementwise_share_);
}

HostCosts host_costs(const Profile& profile, std::string_view framework) {
  const auto get = [&](std::string_view name) { return sim::microseconds(profile.get(name, framework)); };
  return {get("host.launch_us"), get("host.collective_us"), get("host.pass_us"), get("host.routing_us"),
          sim::microseconds(profile.get("host.python_call_us"))};
}

}  // namespace hopcast::cost_models
