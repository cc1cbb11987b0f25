// Adds operations to a layer's graph, much as a model's forward function calls its modules.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"

namespace hopcast::traces {

class GraphBuilder {
 public:
  using Kind = ops::Elementwise::Kind;

  // Refers to the model. The graph starts with the residual stream as its input.
  explicit GraphBuilder(const Model& model);

  // These hold for the operations that follow.
  void begin(Section section) { section_ = section; }
  void begin(Section section, ops::Module module);

  TensorId tensor(const Tensor& shape);
  const Tensor& shape(TensorId id) const { return graph_.tensors[id]; }
  Operation& add(const ops::Action& action, const TensorIds& inputs, const TensorIds& outputs);
  // An operation with one output, of that shape.
  TensorId add(const ops::Action& action, const TensorIds& inputs, Tensor output);
  Operation& last() { return graph_.operations.back(); }

  // A matrix that tensor parallelism splits by its outputs, one that it splits by its inputs, and one that it copies.
  TensorId column(std::string_view name, TensorId input, double width, double most_shards = kAnyShards);
  TensorId row(std::string_view name, TensorId input, double width);
  TensorId replicated(std::string_view name, TensorId input, double width);
  // Gives the last matrix a bias.
  void bias(bool has_one) { last().weights_per_column = has_one ? 1 : 0; }

  // Gives an output like each input.
  TensorIds elementwise(Kind kind, const TensorIds& inputs, double weights = 0);
  // A norm over the model's hidden width.
  TensorId norm(TensorId input);
  // The values times an activation of the gate.
  TensorId gated(TensorId gate, TensorId values);
  TensorId residual(TensorId stream, TensorId branch);

  LayerGraph take() { return std::move(graph_); }

 private:
  TensorId linear(std::string_view name, ops::Split split, TensorId input, const Tensor& output);
  // An expert's tensors keep its rows. Any other takes `usual`.
  Rows rows_after(TensorId input, Rows usual) const;

  const Model& model_;
  LayerGraph graph_;
  Section section_ = Section::mlp;
  ops::Module module_ = ops::Module::mlp;
};

}  // namespace hopcast::traces
