// The kernels of one MoE layer's forward pass on one rank, as release 0.1 offered them. They now come from the layer's
// graph.
#pragma once

#include <vector>

#include "hopcast/tools/compat/deprecated.hpp"
#include "hopcast/traces/experts/load.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::traces {

using Kernels = std::vector<Kernel>;

struct HOPCAST_DEPRECATED("use MoeLayer or layer_trace") LayerKernels {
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
