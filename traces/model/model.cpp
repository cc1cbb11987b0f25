#include "hopcast/traces/model/model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hopcast::traces {
namespace {

double weights_of(const std::vector<Projection>& projections) {
  double count = 0;
  for (const Projection& projection : projections) count += projection.in * projection.out;
  return count;
}

// Latent attention is that of arXiv:2405.04434, section 2.1, and the grouped output that of arXiv:2606.19348.
void shape_attention(Shard& shard, const Model& model, int tp) {
  const Latents& latents = model.latents;
  const double hidden = model.hidden;
  shard.heads = static_cast<double>(model.heads) / tp;
  shard.kv_heads = latents.kv_rank > 0 ? shard.heads : std::max(1.0, static_cast<double>(model.kv_heads) / tp);
  shard.v_dim = latents.kv_rank > 0 ? latents.v_dim : model.head_dim;
  shard.context = shard.heads * shard.v_dim;
  const double query = shard.heads * model.head_dim;
  const double key_value = shard.kv_heads * (model.head_dim + (latents.o_rank > 0 ? 0 : shard.v_dim));
  shard.qkv = query + key_value;

  const Projection to_query = {latents.q_rank > 0 ? latents.q_rank : hidden, query};
  if (latents.kv_rank > 0) {
    shard.latent = latents.q_rank + latents.kv_rank + latents.rope_dim;
    shard.to_heads = {to_query, {static_cast<double>(latents.kv_rank), key_value - shard.heads * latents.rope_dim}};
  } else if (latents.q_rank > 0) {
    shard.latent = latents.q_rank + latents.compressor_width + key_value;
    shard.to_heads = {to_query};
  } else {
    shard.to_heads = {{hidden, shard.qkv}};
  }
  const double rank = latents.o_rank;
  shard.from_heads = {{shard.context, hidden}};
  if (rank > 0) shard.from_heads = {{shard.context, rank}, {rank * latents.o_groups / tp, hidden}};
}

double count_with(const Model& model, int experts_counted) {
  const Shard whole = shard_of(model, 1);
  const double rows = static_cast<double>(model.vocab) * (model.tied_embeddings ? 1 : 2) + model.learned_positions;
  const double sparse =
      std::reduce(whole.sparse_layer.begin(), whole.sparse_layer.end()) + experts_counted * model.expert_parameters();
  return model.dense_layers() * std::reduce(whole.dense_layer.begin(), whole.dense_layer.end()) +
         model.sparse_layers() * sparse + rows * model.hidden + whole.final_norm;
}

}  // namespace

Shard shard_of(const Model& model, int tp) {
  Shard shard;
  shape_attention(shard, model, tp);
  const double hidden = model.hidden;
  shard.ffn = static_cast<double>(model.ffn_hidden) / tp;
  shard.shared_ffn = static_cast<double>(model.experts.shared_ffn_hidden) / tp;
  // Megatron pads so that each rank's part is a multiple of 128.
  shard.vocab = std::ceil(model.vocab / (128.0 * tp)) * 128;

  const double norm = hidden * (model.norm == Norm::layer ? 2 : 1);
  const double bias = model.biases == Biases::all ? 1 : 0;
  const double small = norm + (model.biases != Biases::none ? shard.qkv : 0) +
                       (model.qk_norm ? 2 * model.head_dim : 0) + model.latents.q_rank + model.latents.kv_rank;
  const std::vector<double> attention = {small + hidden * shard.latent + weights_of(shard.to_heads),
                                         weights_of(shard.from_heads) + bias * hidden};
  shard.dense_layer = shard.sparse_layer = attention;
  shard.dense_layer.push_back(norm + (hidden + bias) * shard.ffn * model.gates());
  shard.dense_layer.push_back((shard.ffn + bias) * hidden);
  shard.sparse_layer.push_back(norm + hidden * (model.experts.count + shard.shared_ffn * (model.gates() + 1)));
  shard.output = shard.vocab * hidden;
  shard.embedding = shard.output + model.learned_positions * hidden;
  shard.final_norm = norm;
  return shard;
}

std::int64_t parameter_count(const Model& model) { return std::llround(count_with(model, model.experts.count)); }

std::int64_t active_parameter_count(const Model& model) { return std::llround(count_with(model, model.experts.top_k)); }

double keys_per_query(const Model& model, int seq_len) {
  const double span = model.latents.span > 0 ? std::min(model.latents.span, seq_len) : seq_len;
  return span * (1 - span / seq_len / 2);
}

double training_flops_per_token(const Model& model, int seq_len) {
  const Shard whole = shard_of(model, 1);
  const double hidden = model.hidden;
  const double attention = hidden * whole.latent + weights_of(whole.to_heads) + weights_of(whole.from_heads) +
                           (whole.heads * model.head_dim + whole.context) * keys_per_query(model, seq_len);
  const double dense = attention + hidden * whole.ffn * (model.gates() + 1);
  const double sparse = attention + hidden * (model.experts.count + whole.shared_ffn * (model.gates() + 1)) +
                        model.experts.top_k * model.expert_parameters();
  const double logits = model.vocab * hidden;
  const double mtp = 2 * hidden * hidden + (model.experts.count > 0 ? sparse : dense) + logits;
  return 6 * (model.dense_layers() * dense + model.sparse_layers() * sparse + logits + model.mtp_layers * mtp);
}

}  // namespace hopcast::traces
