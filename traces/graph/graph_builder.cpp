#include "hopcast/traces/graph/graph_builder.hpp"

namespace hopcast::traces {

GraphBuilder::GraphBuilder(const Model& model) : model_(model) {
  // A search builds very many graphs, and few are larger than this.
  constexpr std::size_t kUsualSize = 40;
  graph_.tensors.reserve(kUsualSize);
  graph_.operations.reserve(kUsualSize);
  graph_.held_experts = model.experts.count;
  graph_.active_experts = model.experts.top_k;
  for (const Rows rows : {Rows::sent, Rows::received, Rows::expert}) graph_.rows[rows] = model.experts.top_k;
  tensor({1.0 * model.hidden * model.residual_streams});
}

void GraphBuilder::begin(Section section, ops::Module module) {
  section_ = section;
  module_ = module;
}

TensorId GraphBuilder::tensor(const Tensor& shape) {
  graph_.tensors.push_back(shape);
  return static_cast<TensorId>(graph_.tensors.size()) - 1;
}

Operation& GraphBuilder::add(const ops::Action& action, const TensorIds& inputs, const TensorIds& outputs) {
  return graph_.operations.emplace_back(action, section_, inputs, outputs);
}

TensorId GraphBuilder::add(const ops::Action& action, const TensorIds& inputs, Tensor output) {
  return add(action, inputs, TensorIds{tensor(output)}).outputs[0];
}

Rows GraphBuilder::rows_after(TensorId input, Rows usual) const {
  return shape(input).rows == Rows::expert ? Rows::expert : usual;
}

TensorId GraphBuilder::linear(std::string_view name, ops::Split split, TensorId input, const Tensor& output) {
  const TensorId result = add(ops::Linear{module_, split}, {input}, output);
  last().name = name;
  return result;
}

TensorId GraphBuilder::column(std::string_view name, TensorId input, double width, double most_shards) {
  return linear(name, ops::Split::column, input, {width, rows_after(input, Rows::all), most_shards});
}

TensorId GraphBuilder::row(std::string_view name, TensorId input, double width) {
  return linear(name, ops::Split::row, input, {width, rows_after(input, Rows::residual)});
}

TensorId GraphBuilder::replicated(std::string_view name, TensorId input, double width) {
  return linear(name, ops::Split::none, input, {width, shape(input).rows});
}

TensorIds GraphBuilder::elementwise(Kind kind, const TensorIds& inputs, double weights) {
  TensorIds outputs;
  for (const TensorId input : inputs) outputs.push_back(tensor(Tensor(shape(input))));
  add(ops::Elementwise{kind}, inputs, outputs).fixed_weights = weights;
  return outputs;
}

TensorId GraphBuilder::norm(TensorId input) {
  const TensorId output = add(ops::Elementwise{Kind::norm}, {input}, Tensor{1.0 * model_.hidden});
  // LayerNorm has a bias beside its scale.
  last().weights_per_column = model_.norm == Norm::layer ? 2 : 1;
  return output;
}

TensorId GraphBuilder::gated(TensorId gate, TensorId values) {
  return add(ops::Elementwise{Kind::gated_activation}, {gate, values}, shape(values));
}

TensorId GraphBuilder::residual(TensorId stream, TensorId branch) {
  const int streams = model_.residual_streams;
  const TensorId sum = add(ops::Residual{streams}, {stream, model_.post_norms ? norm(branch) : branch}, shape(stream));
  // Hyper-connections work out how to read, write and mix their streams from all of them (arXiv:2512.24880).
  if (streams > 1) last().weights_per_column = streams * (streams + 2);
  return sum;
}

}  // namespace hopcast::traces
