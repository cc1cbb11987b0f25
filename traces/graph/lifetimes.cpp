#include "hopcast/traces/graph/lifetimes.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/graph/elementwise.hpp"

namespace hopcast::traces {
namespace {

using Form = KeptTensor::Form;

constexpr double kGradientBytes = 2;
// The loss keeps the logits in at most fp32. Any other copies last only while it runs.
constexpr double kMostKeptLogitBytes = 4;

// Memory that lives from one step of the backward pass to another. Steps are operations, and so count down.
struct Lifetime {
  double bytes = 0;
  int made = 0;
  int freed = 0;  // once this step is over
};

// What an operation needs only while it runs backward.
double backward_scratch(const LayerGraph& graph, const Operation& operation, bool trains_ends) {
  if (const auto* attention = operation.as<ops::Attention>()) {
    // Unfused, the gradients of the scores before and after the softmax are both written out.
    const bool is_unfused = attention->kernel == AttentionKernel::unfused;
    if (is_unfused) return 2 * kGradientBytes * graph.elements(operation.outputs[1]);
    // Every rank's keys and values are there, and so are their gradients.
    const double keys_and_values = graph.elements(operation.inputs) - graph.elements(operation.inputs[0]);
    return 2 * kGradientBytes * keys_and_values * attention->gathered_ranks;
  }
  if (const auto* loss = operation.as<ops::Loss>()) {
    // The gradient takes the place of the logits.
    const double copies = std::max(0.0, loss->logit_bytes - kMostKeptLogitBytes) / loss->slices;
    return (copies - (loss->slices > 1 ? 0 : kGradientBytes)) * graph.elements(operation.inputs);
  }
  // Autograd is handed a 16-bit gradient for each weight, even where the real one is accumulated in place.
  const double weight_gradient = kGradientBytes * weights_of(graph, operation);
  if (operation.as<ops::Lookup>() != nullptr) return weight_gradient;
  const auto* linear = operation.as<ops::Linear>();
  if (linear == nullptr) return 0;
  // With sequence parallelism, the side of which a rank holds a slice is gathered whole.
  const TensorId sliced = linear->split == ops::Split::row ? operation.outputs[0] : operation.inputs[0];
  const double missing_rows = linear->split == ops::Split::none || linear->keeps_gathered
                                  ? 0
                                  : rows_through(graph, operation) - graph.rows_of(sliced);
  const double gathered = kGradientBytes * missing_rows * graph.tensors[sliced].width;
  return gathered + (linear->module == ops::Module::output && trains_ends ? weight_gradient : 0);
}

bool only_regroups(const Operation& operation) {
  const auto* elementwise = operation.as<ops::Elementwise>();
  return operation.as<ops::View>() != nullptr || (elementwise != nullptr && cost_of(*elementwise).forward.kernels == 0);
}

class BackwardPass {
 public:
  explicit BackwardPass(const LayerGraph& graph)
      : graph_(graph),
        start_(static_cast<int>(graph.operations.size())),
        makers_(graph.tensors.size()),
        remade_(graph.tensors.size(), start_) {
    for (int step = 0; step < start_; ++step) {
      const Operation& operation = graph.operations[step];
      for (const TensorId output : operation.outputs) makers_[output] = step;
      for (const int rerun : operation.reruns) {
        for (const TensorId output : graph.operations[rerun].outputs) remade_[output] = step;
      }
    }
    lifetimes_.reserve(2 * graph.tensors.size());
    add_kept_tensors();
    add_gradients();
  }

  TrainingMemory memory(bool trains_ends) const {
    // The change in the bytes that are alive, from the start on.
    std::vector<double> taken(start_ + 1);
    std::vector<double> given_back(start_ + 1);
    for (const Lifetime& lifetime : lifetimes_) {
      taken[lifetime.made] += lifetime.bytes;
      given_back[lifetime.freed] += lifetime.bytes;
    }
    double alive = taken[start_];
    double peak = alive;
    for (int step = start_ - 1; step >= 0; --step) {
      alive += taken[step];
      peak = std::max(peak, alive + backward_scratch(graph_, graph_.operations[step], trains_ends));
      alive -= given_back[step];
    }
    return {sim::Bytes(kept_), sim::Bytes(peak - kept_)};
  }

 private:
  // The first operation that keeps a tensor is the last to run backward, and so frees it.
  void add_kept_tensors() {
    std::vector<std::array<bool, 2>> is_counted(graph_.tensors.size());
    for (int step = 0; step < start_; ++step) {
      for (const KeptTensor& kept : kept_by(graph_, graph_.operations[step])) {
        const bool is_own = kept.form == Form::own;
        if (!is_own && std::exchange(is_counted[kept.tensor][kept.form == Form::itself ? 0 : 1], true)) continue;
        const bool is_input = kept.tensor == LayerGraph::kInput && kept.form == Form::itself;
        const bool is_remade = graph_.tensors[kept.tensor].is_recomputed;
        const double bytes = kept.bytes * graph_.elements(kept.tensor);
        lifetimes_.push_back({bytes, is_remade ? remade_[kept.tensor] : start_, step});
        if (graph_.recomputes_all ? is_input : !is_remade) kept_ += bytes;
      }
    }
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      if (!graph_.tensors[id].is_checkpointed) continue;
      const double bytes = graph_.tensors[id].bytes * graph_.elements(id);
      kept_ += bytes;
      if (!is_counted[id][0]) lifetimes_.push_back({bytes, start_, start_ - 1});
    }
  }

  // A tensor's gradient is made by its last reader, and lasts until its maker has used it.
  void add_gradients() {
    std::vector<bool> has_gradient(graph_.tensors.size());
    for (int step = start_ - 1; step >= 0; --step) {
      for (const TensorId input : graph_.operations[step].inputs) {
        const Tensor& tensor = graph_.tensors[input];
        if (has_gradient[input] || !tensor.has_gradient || tensor.bytes == 0) continue;
        has_gradient[input] = true;
        // A residual hands the stream's gradient on to its branch as it is.
        const bool is_branch =
            graph_.operations[step].as<ops::Residual>() != nullptr && input != graph_.operations[step].inputs[0];
        if (!is_branch) lifetimes_.push_back({kGradientBytes * graph_.elements(input), step, makers_[input]});
      }
    }
  }

  const LayerGraph& graph_;
  int start_;                // the step before the first
  std::vector<int> makers_;  // by tensor
  std::vector<int> remade_;  // by tensor: the step before which it is made again
  std::vector<Lifetime> lifetimes_;
  double kept_ = 0;
};

}  // namespace

boost::container::small_vector<KeptTensor, 8> kept_by(const LayerGraph& graph, const Operation& operation) {
  boost::container::small_vector<KeptTensor, 8> kept;
  const auto keep = [&](const TensorIds& ids) {
    for (const TensorId id : ids) kept.push_back({id, Form::itself, graph.tensors[id].bytes});
  };
  const auto keep_by_cost = [&](const ElementCost& cost, TensorId shaped_as) {
    if (cost.keeps_inputs) keep(operation.inputs);
    if (cost.kept_bytes > 0) kept.push_back({shaped_as, Form::own, cost.kept_bytes});
  };
  const auto is_wide = [&](TensorId id) { return graph.tensors[id].bytes >= 2; };

  if (const auto* linear = operation.as<ops::Linear>()) {
    // Only a gradient of weights needs the input.
    // A narrow GEMM keeps just its own copy, but an adapter's is in 16 bits.
    if (linear->is_frozen && adapters_of(graph, operation).count == 0) return kept;
    const TensorId input = operation.inputs[0];
    if (is_narrow(linear->precision) && !linear->is_frozen && is_wide(input)) {
      kept.push_back({input, Form::fp8_copy, operand_bytes(linear->precision)});
    } else {
      keep({input});
    }
    if (linear->keeps_gathered) kept.back().bytes *= rows_through(graph, operation) / graph.rows_of(input);
  } else if (const auto* elementwise = operation.as<ops::Elementwise>()) {
    keep_by_cost(cost_of(*elementwise), operation.outputs[0]);
  } else if (const auto* residual = operation.as<ops::Residual>()) {
    keep_by_cost(cost_of(*residual), operation.inputs[1]);
  } else if (const auto* top_k = operation.as<ops::TopK>()) {
    keep_by_cost(cost_of(*top_k), operation.inputs[0]);
  } else if (const auto* attention = operation.as<ops::Attention>()) {
    keep(operation.inputs);
    keep(operation.outputs);
    // Its result is split by heads, and the next operation's copy of it by tokens.
    const TensorId result = operation.outputs[0];
    if (attention->trades_heads && is_wide(result)) kept[operation.inputs.size()].form = Form::own;
  } else if (operation.as<ops::Scan>() != nullptr) {
    keep(operation.inputs);
  } else if (operation.as<ops::Index>() != nullptr) {
    keep(operation.outputs);
  } else if (const auto* loss = operation.as<ops::Loss>()) {
    kept.push_back({operation.inputs[0], Form::own, std::min(kMostKeptLogitBytes, loss->logit_bytes) / loss->slices});
  }
  return kept;
}

TrainingMemory training_memory(const LayerGraph& graph, bool trains_ends) {
  return BackwardPass(graph).memory(trains_ends);
}

sim::Bytes autocast_memory(const LayerGraph& graph) {
  double copies = count_norms(graph);
  for (const Operation& operation : graph.operations) {
    const bool reads_stream =
        operation.as<ops::Linear>() != nullptr && graph.tensors[operation.inputs[0]].rows == Rows::residual;
    if (reads_stream) copies += static_cast<double>(operation.outputs.size()) - 1;
  }
  return sim::Bytes(2 * copies * graph.elements(LayerGraph::kInput));
}

sim::Bytes inference_memory(const LayerGraph& graph) {
  const std::size_t steps = graph.operations.size();
  std::vector<std::size_t> last_use(graph.tensors.size());
  for (std::size_t step = 0; step < steps; ++step) {
    for (const TensorId id : graph.operations[step].outputs) last_use[id] = step;
    for (const TensorId id : graph.operations[step].inputs) last_use[id] = step;
  }
  const auto bytes_of = [&](TensorId id) { return graph.elements(id) * graph.tensors[id].bytes; };
  std::vector<double> given_back(steps + 1);
  double alive = bytes_of(LayerGraph::kInput);
  double peak = alive;
  given_back[last_use[LayerGraph::kInput]] = alive;
  for (std::size_t step = 0; step < steps; ++step) {
    for (const TensorId output : graph.operations[step].outputs) {
      alive += bytes_of(output);
      given_back[last_use[output]] += bytes_of(output);
    }
    const bool is_view = only_regroups(graph.operations[step]);
    peak = std::max(peak, is_view ? alive - given_back[step] : alive);
    alive -= given_back[step];
  }
  return sim::Bytes(peak);
}

}  // namespace hopcast::traces
