#include <algorithm>
#include <cmath>

#include "hopcast/traces/graph/passes.hpp"
#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::traces {
namespace {

bool can_fuse(const LayerGraph& graph, const Operation& first, const Operation& second) {
  const auto* one = first.as<ops::Linear>();
  const auto* other = second.as<ops::Linear>();
  return one != nullptr && other != nullptr && first.inputs == second.inputs && first.section == second.section &&
         one->module == other->module && one->split == other->split &&
         graph.tensors[first.outputs[0]].rows == graph.tensors[second.outputs[0]].rows;
}

bool fuses(const Job& job, ops::Elementwise::Kind kind) {
  return kind == ops::Elementwise::Kind::norm ? fuses_norms(job) : fuses_elementwise(job);
}

// Unfused attention keeps the softmax's output for every pair of tokens, and with dropout also its mask and output.
void keep_scores(Tensor& statistics, const Job& job, const Batch& batch) {
  double pairs = 0;
  for (const Sequences& group : batch.groups) {
    const double keys = group.decodes() ? group.cached_tokens : group.cached_tokens + group.new_tokens;
    pairs += group.count * group.new_tokens * keys;
  }
  statistics.width *= pairs / batch.tokens();
  // Each output has two bytes, and the mask one.
  statistics.bytes = has_dropout(job) ? 2 + 1 + 2 : 2;
}

// A fused loss writes its gradient over the 16-bit logits. A chunked one works on one slice of the tokens at a time.
// torchtune cuts eight slices, and for long sequences the others cut more.
void choose_loss(LayerGraph& graph, Operation& operation, const Job& job) {
  constexpr double kNarrowLogitBytes = 2;
  constexpr double kFewestSlices = 8;
  constexpr double kMostSliceTokens = 4096;
  ops::Loss& loss = *operation.as<ops::Loss>();
  // `compile` takes in only the layers.
  const bool has_own_kernels = job.options.software.fused_elementwise.value_or(job.framework.fused_elementwise);
  switch (loss_kernel(job)) {
    case LossKernel::plain:
      loss = {job.framework.logit_bytes};
      break;
    case LossKernel::fused:
      loss = {.logit_bytes = kNarrowLogitBytes, .is_fused = true};
      break;
    case LossKernel::chunked:
      loss = {.logit_bytes = kNarrowLogitBytes + (has_own_kernels ? 0 : job.framework.logit_bytes),
              .slices = std::max(kFewestSlices, std::ceil(graph.rows[Rows::predicted] / kMostSliceTokens)),
              .is_fused = has_own_kernels};
      graph.tensors[operation.inputs[0]].bytes = 0;
      // A kernel of its own works out each slice's gradient at once. Autograd has to make the logits again.
      if (const int index = static_cast<int>(&operation - graph.operations.data()); !has_own_kernels)
        operation.reruns = {index - 1, index};
      break;
  }
}

}  // namespace

void fuse_matrices(LayerGraph& graph) {
  std::vector<Operation>& operations = graph.operations;
  std::size_t last = 0;
  for (std::size_t next = 1; next < operations.size(); ++next) {
    Operation& fused = operations[last];
    if (can_fuse(graph, fused, operations[next])) {
      const TensorId output = operations[next].outputs[0];
      const double biases = fused.weights_per_column * graph.width(fused.outputs) +
                            operations[next].weights_per_column * graph.tensors[output].width;
      fused.outputs.push_back(output);
      fused.weights_per_column = biases / graph.width(fused.outputs);
    } else if (++last < next) {
      operations[last] = std::move(operations[next]);
    }
  }
  if (!operations.empty()) operations.resize(last + 1);
}

void choose_kernels(LayerGraph& graph, const Job& job, const Batch& batch) {
  for (Operation& operation : graph.operations) {
    if (auto* elementwise = operation.as<ops::Elementwise>()) elementwise->is_fused = fuses(job, elementwise->kind);
    if (auto* residual = operation.as<ops::Residual>()) {
      residual->dropout = has_dropout(job);
      residual->is_in_norm = job.framework.is_engine;
    }
    if (operation.as<ops::Loss>() != nullptr && !job.serves()) choose_loss(graph, operation, job);
    // Serving engines route and permute with kernels of their own.
    if (auto* top_k = operation.as<ops::TopK>()) top_k->is_fused = job.serves();
    if (auto* permute = operation.as<ops::Permute>()) permute->is_fused = job.serves();
    if (auto* attention = operation.as<ops::Attention>()) {
      attention->kernel = job.attention;
      attention->dropout = has_dropout(job);
      if (job.attention == AttentionKernel::unfused) keep_scores(graph.tensors[operation.outputs[1]], job, batch);
    }
  }
}

}  // namespace hopcast::traces
