// How a model is trained: the batch, the parallel strategy and the software. docs/files.md describes the keys.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "hopcast/input/object.hpp"
#include "hopcast/traces/kernel.hpp"
#include "hopcast/traces/key.hpp"

namespace hopcast::traces {

enum class Schedule { gpipe, one_f_one_b, interleaved };
inline constexpr std::array<std::string_view, 3> kScheduleNames = {"gpipe", "1f1b", "interleaved"};
constexpr std::string_view name_of(Schedule value) { return kScheduleNames[static_cast<int>(value)]; }

enum class Recompute { none, selective, full };
inline constexpr std::array<std::string_view, 3> kRecomputeNames = {"none", "selective", "full"};
constexpr std::string_view name_of(Recompute value) { return kRecomputeNames[static_cast<int>(value)]; }

// What a framework does that no job key changes. Weights always take two bytes.
struct Framework {
  std::string name;
  double gradient_bytes = 4;           // per parameter, as accumulated and reduced
  double optimizer_bytes = 12;         // per parameter: master weight, moments and any fp32 gradient
  double logit_bytes = 2;              // per logit, in all the copies that the loss holds at once
  bool fused_accumulation = false;     // the weight-gradient GEMM adds into the gradient buffer itself
  bool fused_elementwise = false;      // activations and rotary embeddings are one kernel each
  bool async_tensor_backward = false;  // tensor-parallel traffic of the backward pass runs beside its GEMMs
  bool dropout = false;
  bool scatter_gather = false;  // each tensor rank sends a slice between stages, and the receivers gather it
};

struct Job {
  int seq_len = 0;
  int global_batch = 0;
  int micro_batch = 1;
  int tp = 1;
  int pp = 1;
  int virtual_stages = 1;
  Schedule schedule = Schedule::one_f_one_b;
  int zero = 0;
  bool sequence_parallel = false;
  Recompute recompute = Recompute::none;
  Precision precision = Precision::bf16;
  Framework framework;
  AttentionKernel attention = AttentionKernel::cudnn;
  bool fused_norm = true;
  bool overlap_gradients = false;
  bool overlap_tp = false;
  bool overlap_pp = false;
  sim::Bytes bucket_bytes;  // zero for Megatron's rule

  int dp(int gpus) const { return gpus / tp / pp; }
  int micro_batches(int gpus) const { return global_batch / dp(gpus) / micro_batch; }
  bool splits_sequence() const { return sequence_parallel && tp > 1; }
  // In one micro-batch.
  double tokens() const { return static_cast<double>(micro_batch) * seq_len; }
  // Those that one rank holds between the tensor-parallel blocks.
  double local_tokens() const { return tokens() / (splits_sequence() ? tp : 1); }
};

std::vector<Key> job_keys();

// Fills in the framework's defaults. Checks each key alone; job_check.hpp checks them together.
Job read_job(const input::Object& file);

// Every key, so that reading it back gives the same job.
nlohmann::ordered_json to_json(const Job& job);

}  // namespace hopcast::traces
