// The time of a kernel that has the GPU to itself. docs/models/compute.md has the equations.
#pragma once

#include <memory>
#include <string_view>

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/topology/gpu.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::cost_models {

struct KernelTime {
  sim::Duration time;
  bool is_memory_bound = false;  // its memory traffic takes longer than its arithmetic
};

class KernelModel {
 public:
  // As a kernel runs when it is timed alone.
  KernelModel(const topology::Gpu& gpu, const Profile& profile);
  // As it runs in a long job under a framework, or under a serving engine.
  KernelModel(const topology::Gpu& gpu, const Profile& profile, std::string_view framework);

  sim::Duration time(const traces::Kernel& kernel) const { return time_and_limit(kernel).time; }
  KernelTime time_and_limit(const traces::Kernel& kernel) const;

 private:
  // Over the rate of 16-bit operands.
  struct NarrowGains {
    double fp8 = 1;
    double fp4 = 1;
  };

  // What sets a serving engine's kernels apart. These are in served_kernels.cpp.
  struct Served;
  void serve(const topology::Gpu& gpu, const Profile& profile, std::string_view engine);
  KernelTime served_time(const traces::Gemm& gemm) const;
  KernelTime cache_time(const traces::Gemm& gemm) const;
  double streamed_arithmetic_seconds(const traces::Gemm& gemm) const;

  double arithmetic_seconds(const traces::Gemm& gemm) const;
  KernelTime time_of(const traces::Gemm& gemm) const;
  KernelTime time_of(const traces::FusedAttention& attention) const;
  KernelTime time_of(const traces::MemoryBound& kernel) const;
  double tiled_seconds(const traces::Gemm& gemm, double rows, double columns) const;
  double gain_of(traces::Precision precision, const NarrowGains& gains, double rate) const;

  // Seconds, bytes and FLOPs throughout.
  double sms_;
  double fixed_;
  double memory_rate_;
  double elementwise_share_ = 1;
  double clock_flops_;  // at full clock
  double power_flops_;  // within the power limit
  NarrowGains clock_gains_;
  NarrowGains power_gains_;
  double fine_scale_share_;
  double grouped_ramp_depth_;
  double fp32_flops_;  // without tensor cores
  bool has_tf32_;
  double ramp_depth_;
  double feed_width_;
  double attention_flops_;  // the rate of GEMMs that its shares are of
  std::array<double, traces::kAttentionKernelNames.size() + 1> attention_shares_;  // by kernel
  double serving_ramp_;
  double training_ramp_;
  double attention_fixed_;
  double attention_fp8_gain_;
  double backward_speed_;
  std::shared_ptr<const Served> served_;  // null outside a serving engine
};

// What the host thread spends on each thing that it issues.
struct HostCosts {
  sim::Duration launch;
  sim::Duration collective;
  sim::Duration pass;
  sim::Duration routing;
  sim::Duration python_call = {};
  sim::Duration nccl_counts = {};
  sim::Duration deepep_counts = {};
};

HostCosts host_costs(const Profile& profile, std::string_view framework);

}  // namespace hopcast::cost_models
