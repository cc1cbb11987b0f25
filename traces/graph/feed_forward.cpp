// A dense MLP, and a mixture of experts.
#include "hopcast/traces/graph/sublayer_graphs.hpp"

namespace hopcast::traces {
namespace {

TensorId add_mlp(GraphBuilder& out, const Model& model, double width, TensorId input, bool has_biases) {
  const auto widen = [&](std::string_view name) {
    const TensorId wide = out.column(name, input, width);
    out.bias(has_biases);
    return wide;
  };
  const TensorId up = widen("up_proj");
  const TensorId activated =
      model.gated_mlp ? out.gated(widen("gate_proj"), up) : out.elementwise(GraphBuilder::Kind::activation, {up})[0];
  const TensorId output = out.row("down_proj", activated, out.shape(input).width);
  out.bias(has_biases);
  return output;
}

// Takes each token to its experts and back.
TensorId add_routed_experts(GraphBuilder& out, const Model& model, TensorId tokens, TensorId choices) {
  using Move = ops::Permute::Kind;
  const double width = model.routed_width();
  out.begin(Section::pack);
  const TensorId packed = out.add(ops::Permute{Move::pack}, {tokens, choices}, Tensor{width, Rows::sent});
  out.begin(Section::dispatch);
  const TensorId arrived = out.add(ops::Exchange{kDispatch}, {packed}, Tensor{width, Rows::received});
  out.begin(Section::unpack);
  const TensorId sorted = out.add(ops::Permute{Move::unpack}, {arrived}, Tensor{width, Rows::expert});

  out.begin(Section::experts, ops::Module::routed_experts);
  const TensorId computed = add_mlp(out, model, model.experts.ffn_hidden, sorted, false);

  out.begin(Section::gather);
  const TensorId gathered = out.add(ops::Permute{Move::gather}, {computed}, Tensor{width, Rows::received});
  out.begin(Section::combine);
  const TensorId returned = out.add(ops::Exchange{kCombine}, {gathered}, Tensor{width, Rows::sent});
  out.begin(Section::sum, ops::Module::shared_experts);
  return out.add(ops::Permute{Move::sum}, {returned}, Tensor{width, Rows::routed});
}

}  // namespace

TensorId add_dense_mlp(GraphBuilder& out, const Model& model, double width, TensorId input) {
  out.begin(Section::mlp, ops::Module::mlp);
  return add_mlp(out, model, width, input, model.biases == Biases::all);
}

TensorId add_experts(GraphBuilder& out, const Model& model, TensorId input) {
  const Experts& experts = model.experts;
  // Each tensor-parallel rank routes a slice of the tokens.
  const auto project_slice = [&](ops::Module module, std::string_view name, double width) {
    const TensorId projected = out.add(ops::Linear{module}, {input}, Tensor{width, Rows::routed});
    out.last().name = name;
    return projected;
  };
  out.begin(Section::router);
  const TensorId logits = project_slice(ops::Module::router, "gate", experts.count);
  const TensorId choices = out.add(ops::TopK(), {logits}, Tensor{1.0 * experts.top_k, Rows::routed});
  const TensorId tokens =
      experts.latent > 0 ? project_slice(ops::Module::shared_experts, "fc1_latent_proj", experts.latent) : input;

  TensorIds branches;
  out.begin(Section::shared_experts, ops::Module::shared_experts);
  if (experts.shared_ffn_hidden > 0) branches.push_back(add_mlp(out, model, experts.shared_ffn_hidden, input, false));

  const TensorId routed = add_routed_experts(out, model, tokens, choices);
  branches.push_back(experts.latent > 0 ? out.replicated("fc2_latent_proj", routed, model.hidden) : routed);
  return out.add(ops::View(), branches, Tensor{1.0 * model.hidden});
}

}  // namespace hopcast::traces
