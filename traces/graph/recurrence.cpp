// Mixers that carry a state of fixed size along the sequence, in place of a cache that grows with it.
#include "hopcast/traces/graph/sublayer_graphs.hpp"

namespace hopcast::traces {
namespace {

using Kind = GraphBuilder::Kind;
using ScanRule = ops::Scan::Rule;

double value_width(const Recurrence& shape) { return 1.0 * shape.heads * shape.value_dim; }

TensorId project_to_key_heads(GraphBuilder& out, std::string_view name, const Recurrence& shape, TensorId input) {
  return out.column(name, input, 1.0 * shape.key_heads * shape.key_dim, shape.key_heads);
}

// A causal convolution of each channel by itself.
TensorIds convolve(GraphBuilder& out, const Recurrence& shape, const TensorIds& inputs, bool has_bias) {
  const TensorIds outputs = out.elementwise(Kind::convolution, inputs);
  out.last().as<ops::Elementwise>()->history = shape.convolution - 1;
  out.last().weights_per_column = shape.convolution + (has_bias ? 1 : 0);
  return outputs;
}

// `weights_per_head` are its decay rates and their like.
TensorId scan(GraphBuilder& out, const Recurrence& shape, ScanRule rule, const TensorIds& inputs,
              double weights_per_head) {
  out.begin(Section::mixer_outputs);
  const ops::Scan action = {rule, 1.0 * shape.heads, 1.0 * shape.key_dim, 1.0 * shape.value_dim};
  const TensorId result = out.add(action, inputs, Tensor{value_width(shape), Rows::all, kAnyShards});
  out.last().weights_per_column = weights_per_head / shape.value_dim;
  return result;
}

// The norm has a scale for each element of a head, or with `scales_each_head`, for those of all heads.
TensorId norm_and_gate(GraphBuilder& out, const Recurrence& shape, TensorId values, TensorId gate,
                       bool scales_each_head) {
  const TensorId normed = out.elementwise(Kind::head_norm, {values}, scales_each_head ? 0 : shape.value_dim)[0];
  if (scales_each_head) out.last().weights_per_column = 1;
  return out.gated(gate, normed);
}

}  // namespace

// arXiv:2312.00752. Each channel is a head of its own, with a decay rate for each element of its state.
TensorId add_mamba(GraphBuilder& out, const Model& model, TensorId input) {
  const Recurrence& shape = model.recurrence;
  const TensorId gate = out.column("in_proj", input, value_width(shape));
  const TensorId values = convolve(out, shape, {out.column("in_proj", input, value_width(shape))}, true)[0];
  const TensorId narrow_step = out.row("x_proj", values, shape.gate_rank);
  const TensorId keys_and_queries = out.row("x_proj", values, 2.0 * shape.key_dim);
  const TensorId step = out.column("dt_proj", narrow_step, value_width(shape));
  out.bias(true);
  const TensorId result = scan(out, shape, ScanRule::selective, {values, keys_and_queries, step}, shape.key_dim + 1);
  return out.row("out_proj", out.gated(gate, result), model.hidden);
}

// arXiv:2405.21060, section 7.
TensorId add_mamba2(GraphBuilder& out, const Model& model, TensorId input) {
  const Recurrence& shape = model.recurrence;
  const TensorId gate = out.column("in_proj", input, value_width(shape));
  const TensorId step = out.column("in_proj", input, shape.heads);
  const TensorIds projected = {out.column("in_proj", input, value_width(shape)),
                               project_to_key_heads(out, "in_proj", shape, input),
                               project_to_key_heads(out, "in_proj", shape, input)};
  TensorIds inputs = convolve(out, shape, projected, true);
  inputs.push_back(step);
  // Each head has a decay rate, a bias of its time step and a skip connection.
  const TensorId result = scan(out, shape, ScanRule::decay, inputs, 3);
  return out.row("out_proj", norm_and_gate(out, shape, result, gate, true), model.hidden);
}

// Gated DeltaNet, of arXiv:2412.06464.
TensorId add_delta_net(GraphBuilder& out, const Model& model, TensorId input) {
  const Recurrence& shape = model.recurrence;
  const TensorId gate = out.column("in_proj_z", input, value_width(shape));
  const TensorId decay = out.column("in_proj_a", input, shape.heads);
  const TensorId strength = out.column("in_proj_b", input, shape.heads);
  const TensorIds projected = {project_to_key_heads(out, "in_proj_qkv", shape, input),
                               project_to_key_heads(out, "in_proj_qkv", shape, input),
                               out.column("in_proj_qkv", input, value_width(shape))};
  TensorIds inputs = convolve(out, shape, projected, false);
  inputs.insert(inputs.end(), {decay, strength});
  const TensorId result = scan(out, shape, ScanRule::delta, inputs, 2);
  return out.row("out_proj", norm_and_gate(out, shape, result, gate, false), model.hidden);
}

// arXiv:2510.26692. The decay differs from element to element of a key, and comes through a low-rank projection.
TensorId add_kimi_delta_net(GraphBuilder& out, const Model& model, TensorId input) {
  const Recurrence& shape = model.recurrence;
  const TensorId narrow_decay = out.replicated("f_a_proj", input, shape.key_dim);
  const TensorId gate_input = shape.gate_rank > 0 ? out.replicated("g_a_proj", input, shape.gate_rank) : input;
  const TensorId decay = project_to_key_heads(out, "f_b_proj", shape, narrow_decay);
  out.bias(true);
  const TensorId gate = out.column("g_b_proj", gate_input, value_width(shape));
  const TensorId strength = out.column("b_proj", input, shape.heads);
  const TensorIds projected = {project_to_key_heads(out, "q_proj", shape, input),
                               project_to_key_heads(out, "k_proj", shape, input),
                               out.column("v_proj", input, value_width(shape))};
  TensorIds inputs = convolve(out, shape, projected, false);
  inputs.insert(inputs.end(), {decay, strength});
  const TensorId result = scan(out, shape, ScanRule::delta, inputs, 1);
  return out.row("o_proj", norm_and_gate(out, shape, result, gate, false), model.hidden);
}

// arXiv:2501.08313, section 2.2.
TensorId add_lightning_attention(GraphBuilder& out, const Model& model, TensorId input) {
  const Recurrence& shape = model.recurrence;
  const TensorId gate = out.column("output_gate", input, value_width(shape));
  const TensorIds projected = {project_to_key_heads(out, "qkv_proj", shape, input),
                               project_to_key_heads(out, "qkv_proj", shape, input),
                               out.column("qkv_proj", input, value_width(shape))};
  const TensorId result = scan(out, shape, ScanRule::decay, out.elementwise(Kind::activation, projected), 0);
  return out.row("out_proj", norm_and_gate(out, shape, result, gate, true), model.hidden);
}

// LFM2's convolution between two gates (arXiv:2511.23404).
TensorId add_short_convolution(GraphBuilder& out, const Model& model, TensorId input) {
  const TensorId input_gate = out.column("in_proj", input, model.hidden);
  const TensorId output_gate = out.column("in_proj", input, model.hidden);
  const TensorId values = out.column("in_proj", input, model.hidden);
  out.begin(Section::mixer_outputs);
  const TensorId result = convolve(out, model.recurrence, {out.gated(input_gate, values)}, false)[0];
  return out.row("out_proj", out.gated(output_gate, result), model.hidden);
}

}  // namespace hopcast::traces
