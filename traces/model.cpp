#include "hopcast/traces/model.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::traces {

Shard shard_of(const Model& model, int tp) {
  Shard shard;
  const double hidden = model.hidden;
  shard.heads = static_cast<double>(model.heads) / tp;
  shard.kv_heads = std::max(1.0, static_cast<double>(model.kv_heads) / tp);
  shard.query = shard.heads * model.head_dim;
  shard.qkv = shard.query + 2 * shard.kv_heads * model.head_dim;
  shard.ffn = static_cast<double>(model.ffn_hidden) / tp;
  shard.ffn_in = shard.ffn * (model.gated_mlp ? 2 : 1);
  // Megatron pads so that each rank's part is a multiple of 128.
  shard.vocab = std::ceil(model.vocab / (128.0 * tp)) * 128;

  const double norm = hidden * (model.norm == Norm::layer ? 2 : 1);
  const double qkv_bias = model.biases != Biases::none ? 1 : 0;
  const double bias = model.biases == Biases::all ? 1 : 0;
  shard.layer_tensors = {norm + (hidden + qkv_bias) * shard.qkv + (model.qk_norm ? 2 * model.head_dim : 0),
                         (shard.query + bias) * hidden, norm + (hidden + bias) * shard.ffn_in,
                         (shard.ffn + bias) * hidden};
  shard.output = shard.vocab * hidden;
  shard.embedding = shard.output + model.learned_positions * hidden;
  shard.final_norm = norm;
  return shard;
}

std::int64_t parameter_count(const Model& model) {
  const Shard whole = shard_of(model, 1);
  const double rows = static_cast<double>(model.vocab) * (model.tied_embeddings ? 1 : 2) + model.learned_positions;
  return std::llround(model.layers * whole.layer() + rows * model.hidden + whole.final_norm);
}

double training_flops_per_token(const Model& model, int seq_len) {
  const Shard whole = shard_of(model, 1);
  const double weights = model.hidden * (whole.qkv + whole.query + whole.ffn_in + whole.ffn);
  // A token attends to seq_len / 2 others on average, in two products.
  const double attention = whole.query * seq_len;
  return 6 * (model.layers * (weights + attention) + static_cast<double>(model.vocab) * model.hidden);
}

}  // namespace hopcast::traces
