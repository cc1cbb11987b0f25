// What release 0.1 told of a model's shape. It is now read off the layers' graphs, and of a model whose layers differ
// it describes those with full attention.
#pragma once

#include <vector>

#include "hopcast/tools/compat/deprecated.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

// A matrix of weights.
struct Projection {
  double in = 0;
  double out = 0;
};

// What one of `tp` tensor-parallel ranks holds, apart from routed experts. Widths are in elements.
struct Shard {
  double heads = 0;
  double kv_heads = 0;  // copied when there are fewer than ranks
  double v_dim = 0;
  double qkv = 0;      // queries, keys and values together
  double context = 0;  // attention's output
  double latent = 0;   // the projection ahead of `to_heads`, which every rank holds whole
  std::vector<Projection> to_heads;
  std::vector<Projection> from_heads;
  double ffn = 0;
  double shared_ffn = 0;
  double vocab = 0;  // padded

  // Parameters, tensor by tensor in forward order, each with its biases and norm.
  std::vector<double> dense_layer;
  std::vector<double> sparse_layer;  // attention, the router and the shared experts
  double embedding = 0;
  double output = 0;
  double final_norm = 0;
};
HOPCAST_DEPRECATED("use weights_by_part") Shard shard_of(const Model& model, int tp);

// The mean number of keys that a query meets.
HOPCAST_DEPRECATED("use training_flops_per_token") double keys_per_query(const Model& model, int seq_len);

}  // namespace hopcast::traces
