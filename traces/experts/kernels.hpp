// The kernels of one MoE layer's forward pass on one rank.
#pragma once

#include <vector>

#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/experts/routing.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::traces {

using Kernels = std::vector<Kernel>;

// What a rank's experts compute.
struct ExpertWork {
  double rows = 0;     // (token, expert) pairs
  double experts = 0;  // that get any, and so have their weights read
};

// `tokens` are those of the whole group.
ExpertWork work_of(const std::vector<Slot>& slots, Wave wave, double tokens);

// By rank, the mean number of copies of a token that the back end sends there. Fused with the experts, a back end
// writes straight into each expert's input.
std::vector<double> copies_of(Backend backend, const Fanout& fanout, bool fused);

struct LayerKernels {
  const Model& model;
  const ExchangeSpec& exchange;
  Precision precision = Precision::bf16;  // of the experts' arithmetic
  bool fused = false;                     // the exchange and the experts are one kernel

  Kernels route(double tokens) const;
  // Each of these is empty where the back end does it on the way. `copies` are those sent, or received.
  Kernels pack(double tokens, double copies) const;
  Kernels unpack(double copies, ExpertWork work) const;
  Kernels experts(ExpertWork work) const;
  Kernels gather(double copies, ExpertWork work) const;
  Kernels sum(double tokens, double copies) const;
  Kernels shared_experts(double tokens) const;
  Kernels attention_output(double tokens) const;
};

}  // namespace hopcast::traces
