#include "hopcast/traces/lowering/block_builder.hpp"

#include <utility>

namespace hopcast::traces {

void BlockBuilder::run(const Kernel& kernel, double launches) {
  if (block_.ops.empty() || !std::holds_alternative<Compute>(block_.ops.back().action)) add(name_, Compute());
  auto& compute = std::get<Compute>(block_.ops.back().action);
  compute.kernels.push_back(kernel);
  compute.launches += launches;
}

void BlockBuilder::add(std::string name, decltype(Op::action) action) {
  block_.ops.push_back({std::move(name), kComputeStream, std::move(action)});
}

void BlockBuilder::fork(int stream, std::string name, decltype(Op::action) action) {
  order(stream, kComputeStream);
  block_.ops.push_back({std::move(name), stream, std::move(action)});
}

Block in_role(Block block, ComputeRole role) {
  for (Op& op : block.ops) {
    if (auto* compute = std::get_if<Compute>(&op.action)) compute->role = role;
  }
  return block;
}

}  // namespace hopcast::traces
