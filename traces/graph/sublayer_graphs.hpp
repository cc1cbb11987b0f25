// The halves of a layer. Each takes the normalised stream, and returns the branch that is added to it.
#pragma once

#include "hopcast/traces/graph/graph_builder.hpp"

namespace hopcast::traces {

TensorId add_attention(GraphBuilder& out, const Model& model, LayerType type, TensorId input);

TensorId add_mamba(GraphBuilder& out, const Model& model, TensorId input);
TensorId add_mamba2(GraphBuilder& out, const Model& model, TensorId input);
TensorId add_delta_net(GraphBuilder& out, const Model& model, TensorId input);
TensorId add_kimi_delta_net(GraphBuilder& out, const Model& model, TensorId input);
TensorId add_lightning_attention(GraphBuilder& out, const Model& model, TensorId input);
TensorId add_short_convolution(GraphBuilder& out, const Model& model, TensorId input);

TensorId add_dense_mlp(GraphBuilder& out, const Model& model, double width, TensorId input);
TensorId add_experts(GraphBuilder& out, const Model& model, TensorId input);

}  // namespace hopcast::traces
