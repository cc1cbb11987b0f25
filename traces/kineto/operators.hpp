// Which operator launched each kernel, in a trace that was recorded with shapes.
#pragma once

#include "hopcast/traces/kineto/events.hpp"

namespace hopcast::traces {

// From an event's "Input Dims", "Input type" and "Concrete Inputs".
Operator profiled_operator(const std::string& name, const std::vector<std::vector<double>>& dims,
                           const std::vector<std::string>& types, const std::vector<std::string>& values);

// Whether one of PyTorch's own operators can be taken to spend its time on memory.
bool is_memory_bound(std::string_view name);

class KernelOperators {
 public:
  // Refers to both, and sorts the file's operators.
  KernelOperators(KinetoFile& file, Recording& recording);

  // Among the recording's, or -1. `launch` may be null.
  int operator_of(const GpuEvent& kernel, const HostCall* launch);

 private:
  const KinetoFile& file_;
  Recording& recording_;
};

}  // namespace hopcast::traces
