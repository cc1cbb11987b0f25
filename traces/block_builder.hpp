#pragma once

#include <string>

#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

// Writes a block as a framework would run it. Kernels with nothing between them become one operation.
class BlockBuilder {
 public:
  explicit BlockBuilder(std::string name) : name_(std::move(name)) {}

  void run(const Kernel& kernel, double launches = 1);
  // On the compute stream.
  void add(std::string name, decltype(Op::action) action);
  // On another stream, once the compute stream has got this far.
  void fork(int stream, std::string name, decltype(Op::action) action);
  void join(int stream) { add("wait", Join{stream}); }

  Block take() { return std::move(block_); }

 private:
  std::string name_;
  Block block_;
};

}  // namespace hopcast::traces
