// The graph of each part of a model, whole and for one token.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"

namespace hopcast::traces {

LayerGraph embedding_graph(const Model& model);
LayerGraph layer_graph(const Model& model, LayerType type);
// What multi-token prediction adds to its layer: it looks up the next tokens, joins them on, and has another loss.
LayerGraph prediction_graph(const Model& model);
LayerGraph loss_graph(const Model& model);

}  // namespace hopcast::traces
