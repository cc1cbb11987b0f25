#include "hopcast/cost_models/kernels.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/collectives/mapped_kernels.hpp"
#include "hopcast/cost_models/roofline.hpp"

namespace hopcast::cost_models {
namespace {

bool is_serving_engine(std::string_view framework) { return std::ranges::count(kServingEngineNames, framework) > 0; }

}  // namespace

KernelModel::KernelModel(const topology::Gpu& gpu, const Profile& profile) : sms_(gpu.sms) {
  const auto get = [&](std::string_view name) { return profile.get(name, name_of(gpu.generation)); };
  fixed_ = get("kernel.fixed_us") * 1e-6;
  memory_rate_ = gpu.memory_rate.bytes_per_second() * get("kernel.memory_share");
  clock_flops_ = gpu.fp16_flops * (gpu.is_geforce ? profile.get("gemm.geforce_peak_share") : get("gemm.peak_share"));
  power_flops_ = get("gemm.tflops_at_400w") * 1e12 * std::sqrt(gpu.watts / 400);
  // A GPU described with more FLOP/s than its generation's power allows is taken at its word.
  power_flops_ = std::max(power_flops_, 0.45 * gpu.fp16_flops);
  clock_gains_ = {std::max(1.0, gpu.fp8_flops / gpu.fp16_flops), std::max(1.0, gpu.fp4_flops / gpu.fp16_flops)};
  power_gains_ = {get("gemm.fp8_gain"), get("gemm.fp8_gain") * profile.get("gemm.fp4_gain")};
  fine_scale_share_ = get("gemm.fine_scale_share");
  grouped_ramp_depth_ = profile.get("gemm.grouped_ramp_depth");
  fp32_flops_ = get("gemm.fp32_gflops_per_sm") * 1e9 * sms_ * profile.get("gemm.fp32_share");
  has_tf32_ = gpu.has_bf16();

  // A GeForce card accumulates in fp32 at half the rate of its generation's other cards. Its loads, epilogues and
  // softmax are no slower, so they weigh half as much beside the arithmetic.
  const double overheads = gpu.is_geforce ? 0.5 : 1;
  ramp_depth_ = get("gemm.ramp_depth") * overheads;
  feed_width_ = get("gemm.feed_width") * overheads;
  const auto share_at = [&](double speed) {
    const double share = std::min(1.0, get("attention.gemm_share") * speed);
    return 1 / (1 + overheads * (1 / share - 1));
  };
  const double flash2 = get("attention.flash2_speed");
  attention_shares_ = {share_at(1),
                       share_at(flash2 * profile.get("attention.flash1_speed")),
                       share_at(flash2),
                       share_at(get("attention.cudnn_speed")),
                       share_at(get("attention.flash3_speed")),
                       share_at(get("attention.flash4_speed")),
                       share_at(1)};
  attention_flops_ = std::min(clock_flops_, power_flops_);
  serving_ramp_ = get("attention.ramp_blocks");
  training_ramp_ = get("attention.training_ramp_blocks");
  attention_fixed_ = get("attention.fixed_us") * 1e-6;
  attention_fp8_gain_ = profile.get("attention.fp8_gain");
  backward_speed_ = get("attention.backward_speed");
}

KernelModel::KernelModel(const topology::Gpu& gpu, const Profile& profile, std::string_view framework)
    : KernelModel(gpu, profile) {
  // Heat and real data lower what the power limit allows. A card with power to spare keeps its clock.
  const double hot_flops = power_flops_ * profile.get("kernel.sustained_share", name_of(gpu.generation));
  const double sustained = std::min(clock_flops_, hot_flops) / std::min(clock_flops_, power_flops_);
  const bool serves = is_serving_engine(framework);
  const double library = profile.get(serves ? "serving.library_share" : "kernel.library_share", framework);
  clock_flops_ *= std::min(1.0, sustained) * library;
  power_flops_ = hot_flops * library;
  const double narrow_gain = profile.get("kernel.narrow_sustained_gain");
  power_gains_ = {power_gains_.fp8 * narrow_gain, power_gains_.fp4 * narrow_gain};
  // Attention's published rates are of long runs on random data already.
  attention_flops_ *= library;
  if (serves) {
    serve(gpu, profile, framework);
  } else {
    elementwise_share_ = profile.get("kernel.elementwise_share", framework);
  }
}

KernelTime KernelModel::time_and_limit(const traces::Kernel& kernel) const {
  return std::visit([&](const auto& shape) { return time_of(shape); }, kernel);
}

// The speed of that precision over `rate`, which is of 16-bit operands. Tensor cores take TF32 at half of that.
double KernelModel::gain_of(traces::Precision precision, const NarrowGains& gains, double rate) const {
  using traces::Precision;
  if (precision == Precision::tf32 && has_tf32_) return 0.5;
  if (precision == Precision::tf32 || precision == Precision::fp32) return fp32_flops_ / rate;
  if (precision == Precision::fp4) return gains.fp4;
  return precision == Precision::fp8 ? gains.fp8 : 1;
}

// Output tiles run in waves, one to an SM. A small tile waits for its operands, and a half-empty wave takes a whole
// wave's time unless the library splits k to fill it.
double KernelModel::tiled_seconds(const traces::Gemm& gemm, double rows, double columns) const {
  // Experts have rows of any number, so the last tile of each is half empty on average.
  const double row_tiles = gemm.is_grouped ? std::max(1.0, gemm.m / rows + 0.5) : std::ceil(gemm.m / rows);
  const double tiles = gemm.batch * row_tiles * std::ceil(gemm.n / columns);
  const double ramp = ramp_depth_ + (gemm.is_grouped ? grouped_ramp_depth_ : 0);
  const double gain = gain_of(gemm.precision, clock_gains_, clock_flops_);
  const double per_depth = std::max(rows * columns, feed_width_ * (rows + columns) / 2) * 2 * sms_ / clock_flops_;
  double best = sim::kUnlimited;
  for (const double splits : {1, 2, 4, 8}) {
    // The partial sums of a split cost about another prologue and epilogue.
    const double depth = gemm.k / splits / gain + ramp * (splits > 1 ? 2 : 1);
    const double waves = tiles * splits / sms_;
    best = std::min(best, (gemm.continues ? waves : std::ceil(waves)) * depth * per_depth);
  }
  return best;
}

// With the best tile, and within the power limit.
double KernelModel::arithmetic_seconds(const traces::Gemm& gemm) const {
  constexpr std::array<std::array<double, 2>, 9> kTiles = {
      {{256, 128}, {128, 256}, {192, 128}, {128, 192}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {16, 64}}};
  const double flops = 2 * gemm.batch * gemm.m * gemm.n * gemm.k;
  const double powered = flops / (power_flops_ * gain_of(gemm.precision, power_gains_, power_flops_));
  double tiled = sim::kUnlimited;
  for (const auto& [rows, columns] : kTiles) {
    tiled = std::min(tiled, tiled_seconds(gemm, rows, columns));
    if (tiled <= powered) return powered;
  }
  return tiled;
}

KernelTime KernelModel::time_of(const traces::Gemm& gemm) const {
  if (served_) return served_time(gemm);
  const double share = gemm.has_fine_scales ? fine_scale_share_ : 1;
  return roofline(gemm.continues ? 0 : fixed_, arithmetic_seconds(gemm) / share, bytes_moved(gemm) / memory_rate_);
}

// Under a causal mask, query block i of a head meets key blocks 0..i. The blocks are spread over the SMs, longest
// first.
KernelTime KernelModel::time_of(const traces::FusedAttention& attention) const {
  using traces::AttentionKernel;
  const double block = std::min(128.0, std::ceil(attention.seq_len / 16) * 16);
  const double blocks = std::ceil(attention.seq_len / block);
  const double most_key_blocks = attention.causal ? blocks : std::ceil(attention.keys / 16) * 16 / block;
  const double mean_key_blocks = attention.causal ? (blocks + 1) / 2 : most_key_blocks;
  const double ramp = attention.kernel == AttentionKernel::inference ? serving_ramp_ : training_ramp_;
  const double total = attention.batch * attention.heads * blocks * (mean_key_blocks + ramp);
  const double steps = overlapped(total / sms_, most_key_blocks + ramp);

  const double gain = attention.precision == traces::Precision::fp8 ? attention_fp8_gain_ : 1;
  const double on_tensor_cores = attention_flops_ * attention_shares_.at(static_cast<int>(attention.kernel)) * gain;
  const double rate = (attention.precision == traces::Precision::fp32 ? fp32_flops_ : on_tensor_cores) / sms_;
  // Heads are padded to a multiple of 32. The softmax costs the same whatever their width, as much as 32 of it.
  const double width = (std::ceil(attention.head_dim / 32) * 32 + 32) * 128 / (128 + 32);
  // Two products forward; five backward, where the scores are computed again.
  const double passes = attention.backward ? 2.5 / backward_speed_ : 1;
  const double keys = attention.causal ? attention.seq_len : attention.keys;
  const double rows = attention.batch * (attention.seq_len * attention.heads + keys * attention.kv_heads);
  const double bytes = 2 * rows * attention.head_dim * operand_bytes(attention.precision);
  // Before the backward kernel the result and its gradient are read, and the queries' gradient is cleared in fp32.
  // Afterwards that is read again, and cast.
  constexpr double kBytesAroundBackward = 2 + 2 + 4 + 4 + 2;
  const double queries = attention.batch * attention.seq_len * attention.heads * attention.head_dim;
  const double around = attention.backward ? kBytesAroundBackward * queries / memory_rate_ : 0;
  const double flops = steps * 4 * block * block * width;
  return roofline(attention_fixed_ + around, passes * flops / rate, passes * bytes / memory_rate_);
}

KernelTime KernelModel::time_of(const traces::MemoryBound& kernel) const {
  const double share = kernel.is_streaming ? 1 : elementwise_share_;
  return {sim::seconds(kernel.kernels * fixed_ + kernel.traffic.count() / (memory_rate_ * share)), true};
}

HostCosts host_costs(const Profile& profile, std::string_view framework) {
  if (is_serving_engine(framework)) {
    const sim::Duration launch = sim::microseconds(profile.get("serving.launch_us", framework));
    return {.launch = launch, .collective = launch, .pass = {}, .routing = {}};
  }
  const auto get = [&](std::string_view name) { return sim::microseconds(profile.get(name, framework)); };
  return {get("host.launch_us"),
          get("host.collective_us"),
          get("host.pass_us"),
          get("host.routing_us"),
          sim::microseconds(profile.get("host.python_call_us")),
          sim::microseconds(profile.get("host.counts_us", "nccl")),
          sim::microseconds(profile.get("host.counts_us", "deepep"))};
}

}  // namespace hopcast::cost_models
