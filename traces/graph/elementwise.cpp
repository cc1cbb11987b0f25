#include "hopcast/traces/graph/elementwise.hpp"

#include <algorithm>

namespace hopcast::traces {
namespace {

// The bytes of so many reads and writes of a 16-bit element.
constexpr double passes(double count) { return 2 * count; }

}  // namespace

// A fused kernel reads its inputs and writes its outputs once. Backward it reads the gradient too. The unfused figures
// count the kernels of the usual code in eager PyTorch.
ElementCost cost_of(const ops::Elementwise& action) {
  using Kind = ops::Elementwise::Kind;
  switch (action.kind) {
    case Kind::norm:
      if (action.is_fused) return {.forward = {passes(2), 1}, .backward = {passes(3), 2}};
      // Unfused, it is a cast to fp32, a square, a mean, two products and a cast back. The fp32 copy is kept.
      return {.forward = {passes(18), 7}, .backward = {passes(36), 12}, .kept_bytes = sizeof(float)};
    case Kind::split_heads:
      // Forward, the heads are views. Backward, their gradients are packed for one GEMM.
      return {.forward = {0, 0}, .backward = {passes(2), 1}, .keeps_inputs = false};
    case Kind::head_norm:
      return {.forward = {passes(2), 2}, .backward = {passes(3), 2}};
    case Kind::latent_norm:
      return {.forward = {passes(2), 2}, .backward = {passes(3), 4}};
    case Kind::rotary:
      if (action.is_fused) return {.forward = {passes(2), 2}, .backward = {passes(2), 2}, .keeps_inputs = false};
      return {.forward = {passes(6), 6}, .backward = {passes(6), 6}, .keeps_inputs = false};
    case Kind::gated_activation:
      if (action.is_fused) return {.forward = {passes(3), 1}, .backward = {passes(5), 1}};
      // Unfused, the gate's activation is a tensor of its own.
      return {.forward = {passes(5), 2}, .backward = {passes(13), 4}, .kept_bytes = passes(1)};
    case Kind::activation:
    case Kind::convolution:
      break;
  }
  return {.forward = {passes(2), 1}, .backward = {passes(3), 1}};
}

// For each element of the branch. Backward, the two branches' gradients are added.
ElementCost cost_of(const ops::Residual& action) {
  ElementCost cost = {.forward = {passes(3), 1}, .backward = {passes(3), 1}, .keeps_inputs = false};
  if (action.is_in_norm) cost.forward = {passes(2), 0};
  if (action.streams > 1) {
    // Hyper-connections read all their streams to mix an input, and again to write them.
    const double forward = passes(3 * action.streams + 2);
    cost.forward = {forward, 2};
    cost.backward = {2 * forward, 2};
  }
  if (action.dropout) {
    // Dropout writes a mask, and has a kernel of its own backward.
    constexpr double kMaskBytes = 1;
    cost.kept_bytes = kMaskBytes;
    cost.forward.bytes += kMaskBytes;
    cost.backward = {cost.backward.bytes + passes(2) + kMaskBytes, 2};
  }
  return cost;
}

// Unfused, the logits go through a cast to fp32, a softmax, the choice and a map of it, of which three are kept.
ElementCost cost_of(const ops::TopK& action) {
  if (action.is_fused) return {.forward = {sizeof(float), 1}, .backward = {sizeof(float), 1}};
  constexpr ElementCost::Pass kFourKernels = {4 * 2.0 * sizeof(float), 4};
  return {.forward = kFourKernels, .backward = kFourKernels, .keeps_inputs = false, .kept_bytes = 3 * sizeof(float)};
}

MemoryBound permute_kernel(const LayerGraph& graph, const Operation& permute) {
  using Kind = ops::Permute::Kind;
  const ops::Permute& action = *permute.as<ops::Permute>();
  const Tensor& from = graph.tensors[permute.inputs[0]];
  const Tensor& to = graph.tensors[permute.outputs[0]];
  if (!action.is_fused) {
    // Indexing reads a row again for each copy that it writes, and another kernel makes the indices.
    Rows copies = Rows::expert;
    if (action.kind == Kind::pack) copies = to.rows;
    if (action.kind == Kind::sum) copies = from.rows;
    return {sim::Bytes(graph.rows[copies] * to.width * passes(2)), 2};
  }
  // A rank packs only the tokens that it routes, and unpacks only those that its experts want.
  double rows_read = graph.rows[from.rows];
  if (action.kind == Kind::pack) rows_read = graph.rows[Rows::routed];
  if (action.kind == Kind::unpack) rows_read = std::min(rows_read, graph.rows[to.rows]);
  return {sim::Bytes((rows_read * from.bytes + graph.rows[to.rows] * to.bytes) * to.width)};
}

}  // namespace hopcast::traces
