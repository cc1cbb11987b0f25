// One call of a PyTorch operator, as a capture or a profiler's trace tells of it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

struct Argument {
  std::vector<double> dims;    // of a tensor
  std::string type;            // in any spelling: "Tensor(bfloat16)", "c10::BFloat16"
  std::vector<double> values;  // of a whole number, a truth value or a list of them

  auto operator<=>(const Argument&) const = default;
};

struct Operator {
  std::string name;  // "aten::mm"
  std::vector<Argument> arguments;
  sim::Bytes traffic;  // that it reads and writes; zero if that is not known
  bool allows_tf32 = false;
  std::optional<HostWork> transfer;  // if it is a copy between the GPU and the host
  double python_calls = 0;           // that the script made since the kernel before

  auto operator<=>(const Operator&) const = default;
};

// Whether it is a matrix product, a convolution or attention, in a form whose arguments are understood.
bool has_arithmetic(std::string_view name);

// The kernels of its arithmetic. Empty if it has none, or if its shapes are missing or make no sense.
std::vector<Kernel> arithmetic_of(const Operator& call);
// Those, or else one kernel that moves its bytes.
std::vector<Kernel> kernels_of(const Operator& call);

struct Flops {
  double gemm = 0;  // convolutions included
  double attention = 0;
};

// Of fused attention, the scores that a causal mask hides are left out.
Flops flops_of(const Kernel& kernel);

}  // namespace hopcast::traces
